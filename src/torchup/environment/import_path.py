"""What an environment's interpreter would import, read without importing it."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal, NamedTuple

Origin = Literal["environment", "base", "path file", "user site", "PYTHONPATH", "working directory"]
"""What put a folder on Python's path. "base" is the Python under a venv that sees its packages."""


class PathEntry(NamedTuple):
    folder: Path
    origin: Origin
    written: str | None = None
    """As PYTHONPATH spells it."""


class Interpreter(NamedTuple):
    version: str | None
    """Like "3.12", or "3.13t"."""
    path: tuple[PathEntry, ...]
    lost_target: Path | None = None
    """Where its link points, when nothing is there."""
    hooked_torch: Path | None = None
    """The torch that an editable install's import hook supplies."""


class Recorded(NamedTuple):
    """A row of a package's RECORD."""

    path: Path
    digest: str
    """Like "sha256=...", or empty."""
    size_bytes: int | None


class Package(NamedTuple):
    name: str
    """Normalised, like "nvidia-cudnn-cu12"."""
    version: str
    metadata: Path
    """Its dist-info or egg-info folder."""
    origin: Origin = "environment"
    requires: tuple[str, ...] = ()
    libraries: tuple[Recorded, ...] = ()
    """Its shared libraries and extension modules. Left empty for torch, whose RECORD is long."""

    @property
    def site(self) -> Path:
        return self.metadata.parent

    @property
    def always_requires(self) -> list[str]:
        """Without what only an extra asks for."""
        return [line for line in self.requires if "extra" not in line]


class CondaPackage(NamedTuple):
    name: str
    version: str
    build: str


class TorchCopy(NamedTuple):
    """Something that ``import torch`` could find."""

    path: Path
    origin: Origin
    version: str | None
    checkout: bool = False
    """It lies in a PyTorch source tree."""


class Torch(NamedTuple):
    """The build under examination."""

    version: str
    """With its local part, like "2.5.1+cu124"."""
    path: Path | None = None
    """None when only a package record speaks of it."""
    accelerator: str | None = None
    """cuda, rocm, xpu or cpu; None when the files do not say."""
    cuda: str | None = None
    sass: tuple[str, ...] | None = None
    ptx: tuple[str, ...] = ()
    conda: CondaPackage | None = None
    """Its record, when conda installed it."""
    python: str | None = None
    """The Python that its extension module was compiled for."""
    wheel_glibc: str | None = None
    """The glibc that the wheel's tag asks for."""
    lost_files: tuple[str, ...] = ()
    """Those that its RECORD lists, that its import needs, and that are gone."""


class Companion(NamedTuple):
    name: str
    version: str
    """With the local part that its own version file gives."""
    requires: tuple[str, ...] = ()


class Kernelspec(NamedTuple):
    name: str
    path: Path
    python: Path | None
    """None when the kernel starts through a script that we cannot follow."""
    runs_here: bool = False
    """Its interpreter is this environment's."""


def cuda_of_tag(version: str) -> str | None:
    """The CUDA release in a version's local part: "2.5.1+cu124" and "2.1.2+pt24cu124" give "12.4"."""
    match = re.search(r"cu(\d\d)(\d)(?!\d)", version.partition("+")[2])
    return f"{match[1]}.{match[2]}" if match else None
