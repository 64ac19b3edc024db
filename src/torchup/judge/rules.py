"""Why one package cannot load. No faults means that its binaries show nothing against it.

Two things keep optional parts from condemning a package. Libraries whose names differ only in their numbers
are alternatives, of which the package picks one. And a library that uses torch or CUDA counts only in a
package that exists for that, as its name, its requirements or the bulk of its code shows.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from torchup.binary.coverage import dependable, enough, served, split
from torchup.binary.demangle import demangle
from torchup.catalogue.libraries import cuda_major_of, is_cuda_library, is_torch_library, project_of
from torchup.judge.binaries import Binaries, Kernels, PackagedLibrary
from torchup.judge.faults import Fault, Kind, Surroundings
from torchup.machine.compatibility import DriverFit, driver_cuda, driver_fit, gpu_fit
from torchup.machine.machine import Machine
from torchup.system.units import numbers

_CUDA_IN_NAME = re.compile(r"(?<![a-z])(?:cu|cuda)(1\d)(?:x|\d)?(?![a-z\d])")
_CUDA_VARIANT = re.compile(r"(?:cu|cuda)(1\d)(\d)(?!\d)")
_FOR_GPUS = re.compile(r"gpu|cuda|-cu\d\d")
_ON_EVERY_SYSTEM = re.compile(
    r"(ld-linux|lib(c|m|dl|rt|util|pthread|resolv|nsl|z|gcc_s|stdc\+\+|gomp|python3|cuda|nvidia-ml))[.-]"
)
_FOR_ONE_TORCH = re.compile(r"torch_?\d{2,3}\b")
_SAMPLED_LIBRARIES = 4
_SPECIAL_FROM = 10
"""Kernels for Blackwell alone, or marked as for one GPU (sm_90a), are a faster way and not the only one."""

Family = list[PackagedLibrary]


def faults_of(package: Binaries, around: Surroundings, *, with_kernels: bool = True) -> list[Fault]:
    """The first fatal fault alone, or else the lesser ones. Reading kernels costs megabytes."""
    found = []
    for fault in _Case(package, around).faults(with_kernels):
        if fault.fatal:
            return [fault]
        found.append(fault)
    return found


def cuda_in_name(name: str) -> int | None:
    """12 for cupy-cuda12x, jax-cuda12-plugin, spconv-cu120 and nvidia-cudnn-cu12."""
    match = _CUDA_IN_NAME.search(name)
    return int(match[1]) if match else None


def for_cuda(name: str, major: int) -> str:
    """The name of the same package for another CUDA."""
    return _CUDA_IN_NAME.sub(lambda match: match[0].replace(match[1], str(major), 1), name)


def torch_families(package: Binaries) -> list[Family]:
    """The libraries that call torch, each with its alternatives; none where they are optional plug-ins."""
    using = [each for each in package.libraries if each.uses_torch]
    essential = "torch" in package.requires or "torch" in package.name or _is_bulk(using, package)
    families = _families(using) if essential else []
    # With one for each release of PyTorch, a package picks by name, and never opens those of other releases.
    return [each for each in families if len(each) == 1 or not _FOR_ONE_TORCH.search(each[0].name)]


def is_for_gpus(package: Binaries) -> bool:
    using = _using_cuda(package)
    declared = _FOR_GPUS.search(package.name) or (using and "torch" in package.requires)
    return bool(declared or torch_families(package)) or _is_bulk(using, package)


def _using_cuda(package: Binaries) -> list[PackagedLibrary]:
    return [each for each in package.libraries if _cuda_needs(each) and not each.uses_torch]


def _families(libraries: Iterable[PackagedLibrary]) -> list[Family]:
    families: dict[str, Family] = {}
    for library in sorted(libraries, key=lambda each: -each.size_bytes):
        families.setdefault(re.sub(r"\d+", "", library.path), []).append(library)
    return list(families.values())


def _is_bulk(some: Sequence[PackagedLibrary], package: Binaries) -> bool:
    """Whether these make up half of its own code."""
    own = (each for each in package.libraries if ".libs/" not in each.path or each in some)
    return bool(some) and 2 * sum(each.size_bytes for each in some) >= sum(each.size_bytes for each in own)


def _stem(library: str) -> str:
    return library.partition(".so")[0]


def _cuda_needs(library: PackagedLibrary) -> list[str]:
    return [name for name in library.needed or () if is_cuda_library(name) or cuda_major_of(name)]


def _cuda_major(library: PackagedLibrary) -> int | None:
    return next(filter(None, map(cuda_major_of, library.needed or ())), None)


class _Case:
    def __init__(self, package: Binaries, around: Surroundings) -> None:
        self.package, self.around = package, around
        self.own = {each.name for each in package.libraries}
        self.torch_major = numbers(around.cuda)[0] if around.cuda else None
        self.for_torch = torch_families(package)
        self.is_for_gpus = is_for_gpus(package)
        self.for_cuda = _families(_using_cuda(package)) if self.is_for_gpus and around.cuda else []

    def fault(self, kind: Kind, reason: str, *, fatal: bool = True, cuda: int | None = None) -> Fault:
        too_old = kind == "cuda" and cuda is not None and cuda <= (self.torch_major or 0)
        return Fault(self.package.name, self.package.version, kind, reason, fatal, cuda, too_old)

    def faults(self, with_kernels: bool) -> Iterator[Fault]:
        """The cheap rules first."""
        named = cuda_in_name(self.package.name)
        if named and self.torch_major and named != self.torch_major:
            if for_cuda(self.package.name, self.torch_major) in self.around.versions:
                return  # It came with its twin, and whoever asked for both chooses between them.
            yield from self._driver(named) if self.package.libraries else ()
        if self.package.needs_numpy1 and numbers(self.around.versions.get("numpy", "")) >= (2,):
            yield self.fault("numpy", "was compiled for NumPy 1, and cannot load with NumPy 2")
        essential = [*self.for_torch, *self.for_cuda]
        modules = _families(each for each in self.package.libraries if each.is_module)
        yield from self._unless_one_passes([*essential, *modules], self._glibc)
        yield from self._unless_one_passes(essential, self._cuda_libraries)
        yield from self._variant_for_torch()
        # Its smaller libraries may each wrap a part of CUDA that only some of its users call.
        largest = sorted(essential, key=lambda family: -family[0].size_bytes)[:1]
        yield from self._unless_one_passes(largest, self._absent_cuda)
        yield from self._unless_one_passes(self.for_torch, self._symbols)
        yield from list(self._unless_one_passes(self.for_torch, self._system_libraries))[:1]
        if with_kernels and self.around.machines and self.around.cuda:
            yield from self._kernels(named)

    def _unless_one_passes(
        self, families: Iterable[Family], rule: Callable[[PackagedLibrary], Iterator[Fault]]
    ) -> Iterator[Fault]:
        for family in families:
            faults = [next(rule(library), None) for library in family]
            if faults[0] and all(faults):
                yield faults[0]

    def _glibc(self, library: PackagedLibrary) -> Iterator[Fault]:
        newest, have = max(library.glibc, key=numbers, default=""), self.around.glibc
        if have and numbers(newest) > numbers(have):
            yield self.fault("glibc", f"needs glibc {newest}, not {have} ({library.name})")

    def _cuda_libraries(self, library: PackagedLibrary) -> Iterator[Fault]:
        major, around = _cuda_major(library), self.around
        yield from self._driver(major) if major else ()
        if (
            library.uses_torch
            and not around.cuda
            and {"libtorch_cuda.so", "libc10_cuda.so"} & {*(library.needed or ())}
        ):
            yield self.fault("cuda", f"needs a CUDA build of PyTorch ({library.name})", cuda=major)
        # An extension finds the CUDA that torch has loaded. Another's libraries are not on its path.
        brings_its_own = any(name.startswith(("nvidia-", "cuda-toolkit")) for name in self.package.requires)
        for name in (name for name in _cuda_needs(library) if name not in self.own):
            other = cuda_major_of(name) not in (None, self.torch_major)
            replaced = name not in around.libraries and _stem(name) in map(_stem, around.libraries)
            unreachable = other and (
                name not in around.libraries or (library.uses_torch and not brings_its_own)
            )
            if unreachable or replaced:
                theirs = f"CUDA {around.cuda}" if around.cuda else "no CUDA"
                reason = f"needs {name}, and torch {around.torch} comes with {theirs} ({library.name})"
                yield self.fault("cuda", reason, cuda=major)

    def _absent_cuda(self, library: PackagedLibrary) -> Iterator[Fault]:
        """Wheels bring only the parts of CUDA that this release of torch uses."""
        if f"libcudart.so.{self.torch_major}" in self.around.libraries:
            there = {_stem(name) for name in (*self.own, *self.around.libraries)}
            for name in (name for name in library.needed or () if _stem(name) not in there):
                if project := project_of(name):
                    lacking = f"which torch {self.around.torch} does not bring ({library.name})"
                    yield self.fault("absent", f"needs {name} from {project}, {lacking}")

    def _driver(self, major: int, fatal: bool = True) -> Iterator[Fault]:
        for machine in self.around.machines:
            if driver_fit(f"{major}.0", machine) is DriverFit.TOO_OLD:
                have = f"driver {machine.driver}" if machine.driver else "the driver"
                reason = f"is for CUDA {major}, and {have} runs CUDA {driver_cuda(machine)} at most"
                yield self.fault("driver", reason, fatal=fatal, cuda=major)

    def _variant_for_torch(self) -> Iterator[Fault]:
        """A package with one library for each CUDA release looks for torch's by name."""
        for family in (*self.for_torch, *self.for_cuda) if self.around.cuda else ():
            matches = filter(None, (_CUDA_VARIANT.search(library.name) for library in family))
            releases = {(int(match[1]), int(match[2])) for match in matches}
            if len(releases) > 1 and max(releases) < numbers(self.around.cuda or "")[:2]:
                major, minor = max(releases)
                reason = f"has libraries up to CUDA {major}.{minor}, and torch's is {self.around.cuda}"
                yield self.fault("cuda", reason, cuda=major)

    def _symbols(self, library: PackagedLibrary) -> Iterator[Fault]:
        lacking = self.around.lacking(library.torch_symbols) if library.torch_symbols else ()
        if lacking:
            symbol = demangle(lacking[0]).partition("(")[0][:80]
            reason = f"was compiled for another PyTorch: {library.name} needs {symbol}"
            yield self.fault("torch", f"{reason}, which torch {self.around.torch} lacks")

    def _system_libraries(self, library: PackagedLibrary) -> Iterator[Fault]:
        known = {_stem(name) for name in (*self.own, *self.around.libraries)}
        outside = [
            _stem(name)
            for name in library.needed or ()
            if _stem(name) not in known
            and not (_ON_EVERY_SYSTEM.match(name) or is_torch_library(name) or is_cuda_library(name))
        ]
        if outside and self.around.libraries:
            reason = f"needs {', '.join(outside[:4])} from the system; no package here supplies that"
            yield self.fault("system", reason, fatal=False)

    def _kernels(self, named: int | None) -> Iterator[Fault]:
        """Any library that serves a GPU acquits the package, since the others may be for special cases."""
        sample: list[Kernels] = []
        waiting = [(machine, gpu) for machine in self.around.machines for gpu in machine.gpus_of("nvidia")]
        for library in self._with_kernels()[:_SAMPLED_LIBRARIES]:
            kernels = self.package.kernels(library)
            major = _cuda_major(library) or named or numbers(kernels.cuda or "0")[0]
            yield from self._driver(major, self.is_for_gpus) if major and kernels.coverage else ()
            yield from self._opened(kernels, library)
            sample.append(kernels)
            waiting = [
                each for each in waiting if not self._serves(kernels, each[0], each[1].compute_capability)
            ]
            if not waiting:
                return
        labels = [label for kernels in sample for label in dependable(kernels.coverage) if kernels.coverage]
        plain = (
            label
            for label in labels
            if label[-1].isdigit() and f"sm_{label.partition('_')[2]}a" not in labels
        )
        general = {numbers(label.partition("_")[2])[0] // 10 for label in plain}
        for _, gpu in waiting[:1] if general and min(general) < _SPECIAL_FROM else ():
            has = " ".join(dict.fromkeys(labels))
            reason = (
                f"has no kernels for {gpu.name or 'the GPU'} (compute capability {gpu.compute_capability})"
            )
            fault = self.fault("kernels", f"{reason}, only {has}", fatal=self.is_for_gpus)
            yield fault._replace(too_old=numbers(gpu.compute_capability or "0")[0] > max(general))

    def _with_kernels(self) -> list[PackagedLibrary]:
        """Largest first, and of alternatives the one that will be used."""
        wanted = (self.around.cuda or "").replace(".", "")
        linked = [
            max(family, key=lambda each: (wanted in each.name, not any(self._cuda_libraries(each))))
            for family in (*self.for_torch, *self.for_cuda)
            if any(_cuda_needs(each) or "libtorch_cuda.so" in (each.needed or ()) for each in family)
        ]
        # With the runtime linked in, only the kernels themselves show that a library uses CUDA.
        read = [each for each in self.package.libraries if each.needed is not None and not each.uses_torch]
        static = sorted(read, key=lambda each: -each.size_bytes)[: int(self.package.speaks_of_cuda)]
        return sorted(linked or static, key=lambda each: -each.size_bytes)

    def _serves(self, kernels: Kernels, machine: Machine, capability: str | None) -> bool:
        if capability is None:
            return True
        cuda = self.around.cuda or ""
        driver = driver_fit(kernels.cuda or cuda, machine)

        def runs(labels: frozenset[str]) -> bool:
            return gpu_fit(capability or "", *split(labels), cuda=cuda, driver=driver).runs

        return bool(kernels.coverage) and served(kernels.coverage, runs) >= enough(kernels.coverage)

    def _opened(self, kernels: Kernels, library: PackagedLibrary) -> Iterator[Fault]:
        there = {*self.own, *self.around.libraries}
        found = {_stem(name) for name in kernels.opens if name in there}
        lost = [name for name in kernels.opens if _stem(name) in set(map(_stem, there)) - found]
        if lost and kernels.coverage:
            reason = f"opens {lost[0]} when it first uses a GPU, and torch's CUDA is {self.around.cuda}"
            yield self.fault("cuda", f"{reason} ({library.name})", fatal=False, cuda=cuda_major_of(lost[0]))
