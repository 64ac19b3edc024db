"""Choosing a CUDA release and compiler for a toolchain that is yet to be made: conda's or a container's."""

from __future__ import annotations

from torchup.catalogue import cuda as tables
from torchup.features.build.facts import Project, Python
from torchup.features.build.options import BuildOptions
from torchup.features.build.recipe.situation import Situation
from torchup.features.build.recipe.target import BuildTarget
from torchup.features.build.recipe.variables import fill
from torchup.features.build.recipe_tables import (
    conda_packages_with,
    gcc_served_by,
    headers_behind,
    release_needs,
    target_row,
)
from torchup.machine.compatibility import DriverFit, compiles_for, driver_fit
from torchup.system.errors import TorchupError
from torchup.system.units import numbers

_NEWEST_TRIED_GCC = 13
"""What upstream builds its wheels with."""
FIRST_CONDA_CUDA = "12.0"
_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64", "ppc64le": "linux-ppc64le"}


def choose_cuda(project: Project, target: BuildTarget, python: Python, options: BuildOptions) -> str | None:
    """The newest release that suits the source, compiles for the GPUs, and that their drivers run best."""
    if not target.archs:
        return None
    if options.cuda:
        return options.cuda
    if project.kind == "extension" and python.torch and python.torch.cuda:
        return python.torch.cuda
    known = release_needs(project.version).cuda if project.version else tables.releases()
    oldest = FIRST_CONDA_CUDA if options.toolchain == "conda" else target_row(target.name).first_image_cuda
    serving = [
        cuda
        for cuda in tables.releases()
        if all(compiles_for(cuda, arch.capability) for arch in target.archs)
        and DriverFit.TOO_OLD not in _fits(cuda, target)
        and numbers(cuda) >= numbers(oldest)
    ]
    usable = [cuda for cuda in serving if cuda in known]
    if not usable:
        floor = release_needs(project.version or "").oldest_cuda
        others = [cuda for cuda in serving if numbers(cuda) >= numbers(floor)]
        untried = (
            f", or try --cuda {_best(others, target)}, which upstream does not use for it" if others else ""
        )
        raise TorchupError(
            f"no CUDA release suits {project.name}, the GPUs ({target.arch_list}) and their driver together",
            f"build another release{untried}"
            if serving
            else "update the driver, or name other GPUs with --arch",
        )
    return _best(usable, target)


def _best(releases: list[str], target: BuildTarget) -> str:
    return max(releases, key=lambda cuda: (DriverFit.MINOR not in _fits(cuda, target), numbers(cuda)))


def _fits(cuda: str, target: BuildTarget) -> set[DriverFit]:
    return {driver_fit(cuda, machine) for machine in target.machines}


def gcc_for_torchs_headers(cuda: str | None, project: Project, python: Python) -> int | None:
    """A later one rejects what nvcc makes of them: https://github.com/pybind/pybind11/issues/4606"""
    garbles = cuda and numbers(cuda) < (12, 4) and python.has_old_pybind
    return 11 if garbles and project.kind == "extension" else None


def conda_gcc(cuda: str | None, project: Project, python: Python) -> int:
    """The newest that nvcc accepts, and whose code the environment's libstdc++ can run."""
    accepted = (tables.newest_gcc(cuda or ""), gcc_for_torchs_headers(cuda, project, python))
    return min(filter(None, (_NEWEST_TRIED_GCC, *accepted, gcc_served_by(python.libstdcxx))))


def conda_packages(situation: Situation) -> list[str]:
    old_libc = any((0,) < numbers(machine.glibc or "") < (2, 28) for machine in situation.target.machines)
    values = {
        "subdir": _SUBDIRS[situation.target.arch],
        "gcc": str(conda_gcc(situation.cuda, situation.project, situation.python)),
        "sysroot": "2.17" if old_libc else "2.28",
        "cuda": situation.cuda,
    }
    filled = (fill(spec, values) for row in situation.rows("conda") for spec in row["values"])
    included = {*situation.project.includes, *headers_behind(situation.project.includes)}
    in_wheels = situation.python.nvidia_headers if situation.project.kind == "extension" else frozenset()
    for_headers = conda_packages_with(included - in_wheels) if situation.cuda else []
    return list(dict.fromkeys(filter(None, (*filled, *for_headers))))
