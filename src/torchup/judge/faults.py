"""What the judge is told, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from torchup.machine.machine import Machine

Kind = Literal["torch", "cuda", "driver", "kernels", "glibc", "numpy", "overlap", "absent", "system"]
"""torch: built for another PyTorch. cuda: for another CUDA than PyTorch's. absent: needs a part of CUDA that
no package brings. system: needs a system library."""


class Fault(NamedTuple):
    package: str
    version: str
    kind: Kind
    reason: str
    """Reads on from the package's name and version."""
    fatal: bool = True
    """Otherwise the package loads, and only a part of it is lost."""
    cuda_major: int | None = None
    """The CUDA that it was built for, where that is the trouble."""
    too_old: bool = False
    """Its earlier releases are older still, so only a later one can do better."""
    overwrites: str | None = None
    """The package that has the same files."""

    @property
    def is_of_machine(self) -> bool:
        """Whether it stands whichever PyTorch is chosen."""
        return self.kind in ("driver", "kernels", "glibc")

    def __str__(self) -> str:
        return f"{self.package} {self.version} {self.reason}"


class Surroundings(NamedTuple):
    """What a package has to load beside."""

    torch: str
    cuda: str | None
    """torch's."""
    lacking: Callable[[Sequence[str]], Sequence[str]]
    """Those of some symbols that torch does not export."""
    libraries: Collection[str]
    """The file names of the libraries in all the packages."""
    versions: Mapping[str, str]
    """Of all the packages."""
    machines: Sequence[Machine] = ()
    """Those whose GPUs are to be used."""
    glibc: str | None = None
