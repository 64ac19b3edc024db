"""A package that imports what another has since dropped, though its metadata allows the pair."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, Callable, NamedTuple

from torchup.binary.span import DamagedFileError
from torchup.catalogue.build import COMPANIONS
from torchup.features.plan.choose import version_of
from torchup.features.plan.resolving.lockfile import Locked
from torchup.features.plan.resolving.releases import DAY_S, Releases, is_compiled, is_earlier
from torchup.features.plan.resolving.source_packages import SourcePackages
from torchup.indexes.http import NoRangesError
from torchup.indexes.reader import in_parallel
from torchup.indexes.wheel_file import WheelFile
from torchup.judge.files import wheel_modules
from torchup.judge.imports import Modules, dotted, foreign_names, is_imported, lacking

_PYTORCH = ("torch", *COMPANIONS)
_LATER_S = 30 * DAY_S
_CATCHING_UP_S = 90 * DAY_S
"""A release can be made for what was current this long before it."""


class Outgrown(NamedTuple):
    user: Locked
    provider: Locked
    lost: str
    last: WheelFile
    """The provider's last release that has all that was lost."""

    @property
    def reason(self) -> str:
        return f"imports {self.lost}, which {self.provider.name} {self.provider.version} no longer has"

    def __str__(self) -> str:
        return f"{self.user.name} {self.user.version} {self.reason}"


@dataclass(frozen=True)
class ImportCheck:
    """A name counts as lost only if an earlier release is seen to have it, so nothing is guessed."""

    releases: Releases
    sources: SourcePackages

    def outgrown(self, asked: Sequence[Locked], packages: Mapping[str, Locked]) -> list[Outgrown]:
        """Dependencies count if they are pure Python and speak of torch, which keeps the reading small."""
        others = [each for name, each in packages.items() if asked and name not in _PYTORCH]
        outlines = dict(zip((each.name for each in others), in_parallel(self._outline, others)))
        providers = defaultdict(list, {name: [packages[name]] for name in _PYTORCH if name in packages})
        users = {each.name: each for each in asked}
        for each in others:
            tops, speaks_of_torch = outlines[each.name]
            for top in tops:
                providers[top].append(each)
            if speaks_of_torch and each.wheel and not is_compiled(each.wheel):
                users.setdefault(each.name, each)
        found = in_parallel(lambda user: list(self._of(user, providers)), users.values())
        return [each for some in found for each in some]

    def importing(self, top: str, users: Sequence[Locked]) -> Iterator[Locked]:
        for user in users:
            with suppress(NoRangesError, DamagedFileError):
                wheel, read = user.wheel, partial(is_imported, top=top)
                if (
                    wheel
                    and user.uploaded
                    and not is_compiled(wheel)
                    and self._read(wheel, f"imports {top}", read, whole=True)
                ):
                    yield user

    def _outline(self, package: Locked) -> tuple[list[str], bool]:
        with suppress(NoRangesError, DamagedFileError):
            if package.wheel and package.uploaded:
                tops, speaks_of_torch = self._read(package.wheel, "outline", _outline_of)
                return tops, speaks_of_torch
        return [], False

    def _of(self, user: Locked, providers: Mapping[str, Sequence[Locked]]) -> Iterator[Outgrown]:
        """Whether or not the user declares the provider. PyTorch is checked whatever its age."""
        wheel, source = user.wheel, self.sources.facts_of(user)
        if not (user.uploaded and (wheel or source)):
            return
        with suppress(NoRangesError, DamagedFileError):
            read = partial(foreign_names, package=user.name)
            of_source = source.imports if source else ()
            names = self._read(wheel, "imports in all", read, whole=True) if wheel else of_source
            for top, taken in groupby(sorted(names, key=_top), _top):
                wanted = list(taken)
                for provider in providers.get(top, ()):
                    if provider.name in _PYTORCH or is_earlier(user.uploaded, provider.uploaded, _LATER_S):
                        yield from self._lost(user, provider, wanted)

    def _lost(self, user: Locked, provider: Locked, names: Sequence[str]) -> Iterator[Outgrown]:
        lost = self._lacking(provider.wheel, names) if provider.wheel else []
        release = version_of(version_of(provider.version or "0").public)
        files = self.releases.usable(provider.name) if lost else []
        files = [file for file in files if version_of(file.version) < release]
        for by_s in (0, _CATCHING_UP_S) if files else ():
            earlier = (n for n, file in enumerate(files) if is_earlier(file.uploaded, user.uploaded, by_s))
            had = next(earlier, len(files) - 1)
            never = self._lacking(files[had], lost)
            if once := [name for name in lost if name not in never]:
                lacks = -1
                while had - lacks > 1:
                    middle = (had + lacks) // 2
                    had, lacks = (had, middle) if self._lacking(files[middle], once) else (middle, lacks)
                yield Outgrown(user, provider, dotted(once[0]), files[had])
                return

    def _lacking(self, wheel: WheelFile, names: Sequence[str]) -> list[str]:
        return list(self._read(wheel, f"misses {' '.join(names)}", partial(lacking, names=names)))

    def _read(
        self, wheel: WheelFile, subject: str, read: Callable[[Modules], Any], whole: bool = False
    ) -> Any:
        def opened() -> Any:
            with wheel_modules(self.sources.client, wheel.url, whole=whole) as modules:
                return read(modules)

        return self.sources.store.remember(wheel.sha256 and f"{wheel.sha256} names {subject}", opened)


def _top(name: str) -> str:
    return dotted(name).partition(".")[0]


def _outline_of(modules: Modules) -> tuple[list[str], bool]:
    """Its top-level names, and whether it speaks of torch. Many leave it to the user to bring that."""
    metadata = "".join(modules.text(path) for path in modules.paths if path.endswith(".dist-info/METADATA"))
    return sorted(name for name in modules.names if name.isidentifier()), "torch" in metadata.lower()
