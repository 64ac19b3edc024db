"""What a build starts from: the source, the tools at hand and the room to work in."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from torchup.binary.arch import Arch
from torchup.binary.torch_files import VersionFile
from torchup.features.build.source.setup_script import SetupScript, read_setup_script

Kind = Literal["torch", "extension", "cmake"]
_Folder = Literal["download", "pinned", "source", "packages", "links", "cuda", "dist"]
WORK_MARK = ".torchup-build"
"""Tells a work folder, in which we delete things, from a folder of the user's."""


@dataclass(frozen=True)
class Project:
    kind: Kind
    name: str
    front_end: str
    version: str | None = None
    """Of PyTorch itself; None for other projects."""
    requires: tuple[str, ...] = ()
    """The Python packages that its pyproject.toml builds with."""
    texts: Mapping[str, str] | None = None
    """Its build files by path; None for a release that has not been fetched."""
    missing_submodules: tuple[str, ...] = ()
    has_kernels: bool = True
    includes: frozenset[str] = frozenset()
    borrows_cublas_handle: bool = False
    """Whether it hands torch's cuBLAS handle to cuBLAS calls of its own."""
    uses_cutlass: bool = False

    def text(self, path: str) -> str:
        return (self.texts or {}).get(path, "")

    @property
    def script(self) -> SetupScript:
        return read_setup_script(self.text("setup.py"))

    @property
    def uses_torch(self) -> bool:
        """In order to be built. One that has not been fetched is taken to."""
        imported = re.search(r"(?m)^\s*(import|from) torch\b|cpp_extension", self.text("setup.py"))
        required = any(re.match(r"torch(?![\w-])", each) for each in self.requires)
        return self.texts is None or bool(imported) or required


@dataclass(frozen=True)
class Compiler:
    path: str
    family: str | None = None
    """gcc or clang; None for another."""
    version: str | None = None
    """None when it does not run."""


@dataclass(frozen=True)
class Toolkit:
    nvcc: str
    home: str
    version: str
    archs: tuple[Arch, ...] = ()
    """Empty when nvcc does not list them."""
    newest: Mapping[str, int] = field(default_factory=dict)
    """The last major version of gcc and of clang that its headers accept."""
    targets: tuple[str, ...] = ()
    """The folders under targets/, like "sbsa-linux"."""


@dataclass(frozen=True)
class BuildTools:
    cc: Compiler
    cxx: Compiler
    cuda_host: Compiler
    """The C++ compiler that nvcc will call."""
    toolkit: Toolkit | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    """The headers and libraries that were found, by name."""
    cudnn: str | None = None
    programs: frozenset[str] = frozenset()
    cmake: str | None = None
    older_gccs: Mapping[int, str] = field(default_factory=dict)
    """Other g++ programs on PATH, by major version."""
    nvcc_complaints: tuple[str, ...] = ()
    """The error lines from compiling a small CUDA file."""


@dataclass(frozen=True)
class Python:
    path: str
    version: str
    arch: str
    site: str
    has_headers: bool = True
    packages: Mapping[str, str] = field(default_factory=dict)
    libstdcxx: str | None = None
    """The file that this interpreter loads by that name."""
    torch: VersionFile | None = None
    torch_dir: str | None = None
    torch_archs: tuple[str, ...] = ()
    nvidia_dirs: tuple[str, ...] = ()
    """The folders of NVIDIA's wheels, each with include/ or lib/."""
    nvidia_headers: frozenset[str] = frozenset()
    has_old_pybind: bool = False
    """torch's pybind11 is from before 2.12, and spells a cast in a way that some nvcc garbles."""


@dataclass(frozen=True)
class BuildResources:
    cores: int
    memory_bytes: int | None = None
    free_disk_bytes: int | None = None
    resumes: bool = False
    """Whether an earlier run has already taken some of the disk that the build needs."""


@dataclass(frozen=True)
class Folders:
    """The layout of a build's work folder."""

    root: Path

    def __truediv__(self, name: _Folder) -> Path:
        """download: a fetched or unpacked source. pinned: a checkout for submodules that the source lacks.

        source: the working copy. packages: build requirements. links: linker scripts. cuda: a toolkit for
        cross-building. dist: what the build made.
        """
        return self.root / name

    @property
    def mark(self) -> Path:
        return self.root / WORK_MARK

    @property
    def log(self) -> Path:
        return self.root / "build.log"

    def launcher(self, name: str) -> Path:
        """The copy of a script in ``launchers``. A command that names it outlasts upgrades of torchup."""
        return self.root / f"{name}.py"
