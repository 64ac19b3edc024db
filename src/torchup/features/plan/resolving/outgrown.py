"""An old package that imports what a newer one has since dropped, though its metadata allows the pair."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable, NamedTuple

from torchup.binary.span import DamagedFileError
from torchup.environment.installed import Installed
from torchup.features.plan.resolving.lockfile import Locked
from torchup.features.plan.resolving.releases import DAY_S, Releases, is_earlier
from torchup.features.plan.resolving.source_packages import SourcePackages
from torchup.indexes.http import NoRangesError
from torchup.indexes.reader import in_parallel
from torchup.indexes.wheel_file import WheelFile
from torchup.judge.files import wheel_modules
from torchup.judge.imports import Import, Modules, foreign_imports, lacking

_LATER_S = 30 * DAY_S


class Outgrown(NamedTuple):
    user: Locked
    provider: Locked
    lost: Import
    last: WheelFile
    """The provider's last release that has all that was lost."""

    @property
    def reason(self) -> str:
        return f"imports {self.lost}, which {self.provider.name} {self.provider.version} no longer has"

    def __str__(self) -> str:
        return f"{self.user.name} {self.user.version} {self.reason}"


@dataclass(frozen=True)
class ImportCheck:
    """A name counts as lost only if the provider had it when its user came out, so nothing is guessed."""

    releases: Releases
    sources: SourcePackages

    def outgrown(self, users: Sequence[Locked], packages: Mapping[str, Locked]) -> list[Outgrown]:
        newest = max((each.uploaded or 0 for each in packages.values()), default=0)
        old = [each for each in users if is_earlier(each.uploaded, newest, _LATER_S)]
        return [
            each for found in in_parallel(lambda user: list(self._of(user, packages)), old) for each in found
        ]

    def _of(self, user: Locked, packages: Mapping[str, Locked]) -> Iterator[Outgrown]:
        wheel, source = user.wheel, self.sources.facts_of(user)
        with suppress(NoRangesError, DamagedFileError):
            requires = (
                self.releases.reader.facts(wheel).requires if wheel else source.requires if source else ()
            )
            for name in sorted(Installed("", "", requires).needs() & packages.keys()):
                provider = packages[name]
                if provider.wheel and is_earlier(user.uploaded, provider.uploaded, _LATER_S):
                    read = partial(foreign_imports, name=user.name)
                    imports = (
                        self._read(wheel, "imports", read) if wheel else source.imports if source else ()
                    )
                    yield from self._lost(user, provider, provider.wheel, [Import(*row) for row in imports])

    def _lost(
        self, user: Locked, provider: Locked, wheel: WheelFile, imports: list[Import]
    ) -> Iterator[Outgrown]:
        def own(modules: Modules) -> list[str]:
            return sorted({path.partition("/")[0].partition(".")[0] for path in modules.paths})

        tops = self._read(wheel, "top modules", own) if imports else ()
        lost = self._lacking(wheel, [each for each in imports if each.module.partition(".")[0] in tops])
        if not lost:
            return
        files = [
            file
            for file in self.releases.usable(provider.name)
            if is_earlier(file.uploaded, provider.uploaded)
        ]
        had = next((n for n, file in enumerate(files) if is_earlier(file.uploaded, user.uploaded)), None)
        if had is None:
            return
        never = self._lacking(files[had], lost)
        lost, lacks = [each for each in lost if each not in never], -1
        while lost and had - lacks > 1:
            middle = (had + lacks) // 2
            had, lacks = (had, middle) if self._lacking(files[middle], lost) else (middle, lacks)
        yield from (Outgrown(user, provider, each, files[had]) for each in lost[:1])

    def _lacking(self, wheel: WheelFile, imports: list[Import]) -> list[Import]:
        subject = f"lacks {' '.join(map(str, imports))}"
        rows = self._read(wheel, subject, partial(lacking, imports=imports)) if imports else ()
        return [Import(*row) for row in rows]

    def _read(self, wheel: WheelFile, subject: str, read: Callable[[Modules], Any]) -> Any:
        def opened() -> Any:
            with wheel_modules(self.sources.client, wheel.url, whole=subject == "imports") as modules:
                return read(modules)

        return self.sources.store.remember(wheel.sha256 and f"{wheel.sha256} {subject}", opened)
