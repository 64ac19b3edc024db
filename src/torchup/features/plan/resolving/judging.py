"""Putting resolved packages before the judge."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Callable

from torchup.binary.span import DamagedFileError
from torchup.environment.installed import Installed
from torchup.features.plan.resolving.lockfile import Locked
from torchup.features.plan.resolving.releases import is_compiled
from torchup.features.plan.target import Target
from torchup.indexes.http import Client, NoRangesError, local_path
from torchup.indexes.reader import in_parallel
from torchup.judge.binaries import Binaries
from torchup.judge.faults import Fault, Surroundings
from torchup.judge.files import installed_files, is_shared_library, wheel_files
from torchup.judge.rules import faults_of
from torchup.judge.store import Store
from torchup.judge.whole_set import overlaps, symbols_lacking_in
from torchup.system.progress import Progress

_SMALL_BYTES = 500_000
"""Some wheels that claim to be for any platform hold libraries, but not those below this."""


@dataclass
class Bench:
    """Judges sets around one torch."""

    client: Client
    store: Store
    target: Target
    progress: Progress
    torch: Locked
    cuda: str | None
    installed: Mapping[str, Installed]
    """A package that stays is read where it is."""
    paired: Mapping[str, Locked] = field(default_factory=dict)
    """torch, and the companions that came with it."""
    unread: set[str] = field(default_factory=set)
    _around: Surroundings | None = None
    _lacking: Callable[[Sequence[str]], Sequence[str]] | None = None

    def faults(self, packages: Sequence[Locked]) -> list[Fault]:
        if self.target.os != "linux":
            return []
        listed = [self.torch, *(each for each in packages if each.name != "torch")]
        with self.progress.task("Reading the compiled packages", len(listed)) as advance:

            def read(package: Locked) -> Binaries | None:
                binaries = self.binaries(package)
                advance(1)
                return binaries

            torch, *others = in_parallel(read, listed)
        compiled = [each for each in (torch, *others) if each]
        self._lacking = self._lacking or (symbols_lacking_in(torch) if torch else lambda symbols: [])
        self._around = Surroundings(
            self.torch.version or "",
            self.cuda,
            self._lacking,
            {library.name for each in compiled for library in each.libraries},
            {each.name: each.version or "" for each in packages},
            self.target.machines if self.target.accelerator == "cuda" else (),
            self.target.glibc,
        )
        # What torch itself asks for, and what was paired with it, needs no second opinion.
        trusted = {"torch", *(torch.requires if torch else ()), *self.paired}
        suspects = [each for each in compiled if each.name not in trusted]
        with self.progress.task("Checking them against PyTorch and the machine"):
            found = in_parallel(self._faults_of, suspects)
        remote = [each for each in compiled if any(library.checksum for library in each.libraries)]
        return [*overlaps(remote, self.cuda), *(fault for faults in found for fault in faults)]

    def fatal_fault(self, package: Locked) -> Fault | None:
        """Of another release, in the surroundings that were last judged."""
        binaries = self.binaries(package)
        return next((each for each in self._faults_of(binaries) if each.fatal), None) if binaries else None

    def _faults_of(self, binaries: Binaries) -> list[Fault]:
        assert self._around is not None
        try:
            return faults_of(binaries, self._around)
        except (NoRangesError, DamagedFileError):
            self.unread.add(binaries.name)
            return []

    def binaries(self, package: Locked) -> Binaries | None:
        """None for one with nothing to read."""
        wheel, there = package.wheel, self.installed.get(package.name)
        if wheel and (is_compiled(wheel) or (wheel.size_bytes or 0) > _SMALL_BYTES):
            files = partial(wheel_files, self.client, wheel.url)
            key = None if local_path(wheel.url) else wheel.sha256
            binaries = Binaries(
                package.name, wheel.version, files, self.store, key, "manylinux" in wheel.filename
            )
        elif not wheel and not package.entry and there and there.folder:
            paths = [there.folder.parent / name for name in there.files() if is_shared_library(name)]
            binaries = Binaries(package.name, there.version, partial(installed_files, there.folder, paths))
        else:
            return None
        try:
            return binaries if binaries.libraries else None
        except (NoRangesError, DamagedFileError):
            self.unread.add(package.name)
            return None
