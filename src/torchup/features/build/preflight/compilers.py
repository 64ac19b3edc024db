"""The host compiler against the source and nvcc, and nvcc against the source, the GPUs and their driver."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torchup.catalogue import cuda as tables
from torchup.catalogue.causes import finding
from torchup.features.build.options import switch
from torchup.features.build.recipe.situation import Situation
from torchup.features.build.recipe.variables import build_variables, placeholders
from torchup.features.build.recipe_tables import release_needs
from torchup.features.build.source.project import CUDA_CMAKE
from torchup.features.build.toolchain.choice import FIRST_CONDA_CUDA, gcc_for_torchs_headers
from torchup.machine.compatibility import DriverFit, compiles_for, driver_cuda, driver_fit
from torchup.system.finding import Finding
from torchup.system.units import numbers

_CONDA = "add --toolchain conda"
_FOR_OLD_CUDA = "load its module or install it from NVIDIA, and set CUDA_HOME; conda-forge lacks it"
_FIRST_GCC_WITH_CXX20 = (10,)


def tools_present(situation: Situation) -> Iterator[Finding]:
    tools = situation.tools
    used = (tools.cc, tools.cxx, *([tools.cuda_host] if situation.target.archs else []))
    missing = list(dict.fromkeys(compiler.path for compiler in used if compiler.version is None))
    if missing:
        fix = f"install the {situation.target.arch}-linux-gnu cross compilers" if situation.is_cross else None
        yield finding("build-tool-missing", summary=f"no working compiler: {', '.join(missing)}", fix=fix)
    if situation.target.archs and tools.toolkit is None:
        yield finding(
            "build-tool-missing",
            ["looked at CUDACXX and CUDA_HOME or, if neither is set, at PATH and /usr/local/cuda"],
            summary="there is no working nvcc",
            fix=f"{_CONDA}, load a CUDA module, or set CUDA_HOME",
        )


def host_compiler_suits_nvcc(situation: Situation) -> Iterator[Finding]:
    toolkit, compiler = situation.tools.toolkit, situation.tools.cuda_host
    flags = " ".join(
        value for name, value in situation.environ.items() if "NVCC" in name or name == "CUDAFLAGS"
    )
    if not (toolkit and situation.cuda and compiler.version) or "allow-unsupported-compiler" in flags:
        return
    of_table = tables.newest_gcc(toolkit.version) if compiler.family == "gcc" else None
    limit = toolkit.newest.get(compiler.family or "", of_table)
    for_torch = of_table and gcc_for_torchs_headers(situation.cuda, situation.project, situation.python)
    limit = min(filter(None, (limit, for_torch)), default=None)
    if limit and numbers(compiler.version)[0] > limit:
        older = situation.tools.older_gccs
        cxx = older.get(max((major for major in older if major <= limit), default=0))
        yield finding(
            "build-gcc-too-new",
            [
                f"{compiler.path} is {compiler.family} {compiler.version}",
                f"nvcc {toolkit.version} accepts {compiler.family} {limit} at most"
                + " with this torch's pybind11" * bool(for_torch),
            ],
            fix=f"export CC={'gcc'.join(cxx.rsplit('g++', 1))} CXX={cxx} CUDAHOSTCXX={cxx}"
            if cxx and compiler.family == "gcc"
            else f"{_CONDA}, or set CC and CXX to {compiler.family} {limit}",
        )


def glibc_suits_nvcc(situation: Situation) -> Iterator[Finding]:
    """Judged by a trial and not by versions, since distributions and sites patch the toolkit's headers."""
    clashes = [line for line in situation.tools.nvcc_complaints if "exception specifi" in line]
    if clashes:
        yield finding(
            "build-glibc-too-new",
            [f"nvcc {situation.cuda} cannot compile a small file", clashes[0]],
            fix=f"{_CONDA} or --in-builder-image, or use a newer CUDA",
        )


def trial_passed(situation: Situation) -> Iterator[Finding]:
    """For whatever the checks of versions do not explain."""
    tools = situation.tools
    explained = (
        *tools_present(situation),
        *host_compiler_suits_nvcc(situation),
        *glibc_suits_nvcc(situation),
    )
    if tools.nvcc_complaints and not explained:
        pair = f"nvcc {situation.cuda} with {tools.cuda_host.path}"
        yield finding("build-trial-failed", [pair, *(line[:300] for line in tools.nvcc_complaints[:2])])


def host_compiler_suits_source(situation: Situation) -> Iterator[Finding]:
    project, compiler, release = situation.project, situation.tools.cxx, situation.torch_release
    if not (release and compiler.family == "gcc" and compiler.version):
        return
    stated = re.search(r"GCC-(\d+(?:\.\d+)?) or newer is required", project.text("CMakeLists.txt"))
    oldest = stated[1] if stated else release_needs(release).gcc
    if numbers(compiler.version) < numbers(oldest):
        # An extension reads only some of torch's headers, and may do with a part of C++20.
        may_do = project.kind == "extension" and numbers(compiler.version) >= _FIRST_GCC_WITH_CXX20
        yield finding(
            "build-gcc-too-old",
            [f"{compiler.path} is gcc {compiler.version}", f"{oldest} is needed"],
            severity="warning" if may_do else "error",
        )


def clang_suits_source(situation: Situation) -> Iterator[Finding]:
    compiler = situation.tools.cxx
    stated = re.search(r"Clang-(\d+) or newer is required", situation.project.text("CMakeLists.txt"))
    if not (stated and situation.project.kind == "torch" and compiler.family == "clang" and compiler.version):
        return
    if numbers(compiler.version) < numbers(stated[1]):
        yield finding(
            "build-gcc-too-old",
            [f"{compiler.path} is clang {compiler.version}", f"{stated[1]} is needed"],
            summary="clang is older than this PyTorch needs",
            fix=f"{_CONDA}, or set CC and CXX to a newer clang",
        )


def openmp_suits_compiler(situation: Situation) -> Iterator[Finding]:
    if "gnu" in situation.traits and situation.tools.cxx.family == "clang":
        yield finding(
            "build-option-unsupported",
            summary="clang cannot compile for GNU OpenMP",
            fix="pass --openmp llvm, or set CC=gcc CXX=g++",
        )


def linker_suits_text_layout(situation: Situation) -> Iterator[Finding]:
    """Such a build links, and crashes on import: https://github.com/pytorch/pytorch/pull/176404"""
    env = build_variables(situation, placeholders(situation))
    uses_lld = "-fuse-ld=lld" in env.get("LDFLAGS", "") or env.get("CMAKE_LINKER_TYPE") == "LLD"
    if uses_lld and situation.project.kind == "torch" and switch(env, "USE_PRIORITIZED_TEXT_FOR_LD"):
        yield finding(
            "build-option-unsupported",
            summary="prioritised text layout needs GNU ld, and this build links with lld",
            fix="link with GNU ld, or add --set USE_PRIORITIZED_TEXT_FOR_LD=0",
        )


def nvcc_knows_archs(situation: Situation) -> Iterator[Finding]:
    toolkit, release = situation.tools.toolkit, situation.cuda
    if release is None:
        return
    listed = list(dict.fromkeys(arch.capability for arch in toolkit.archs)) if toolkit else []
    unknown = [
        arch.capability
        for arch in situation.target.archs
        if not (arch.capability in listed if listed else compiles_for(release, arch.capability))
    ]
    if unknown:
        suitable = [cuda for cuda in tables.releases() if _serves(cuda, situation)]
        known = suitable and release not in suitable
        yield finding(
            "build-unsupported-gpu-arch",
            [f"{toolkit.nvcc} compiles for {', '.join(listed)}"] if toolkit and listed else [],
            summary=f"nvcc {release} cannot compile for {', '.join(unknown)}",
            fix=f"use CUDA {suitable[0]} to {suitable[-1]}, or {_CONDA}"
            if known
            else "choose others with --arch",
        )
    elif not _unreadable_archs(situation):
        yield from _torch_knows_archs(situation)


def torch_reads_archs(situation: Situation) -> Iterator[Finding]:
    """A tree of the user's may have been patched to read more than its release does."""
    project, unreadable = situation.project, _unreadable_archs(situation)
    if unreadable:
        yield finding(
            "build-unsupported-gpu-arch",
            summary=f"the CMake files of PyTorch {project.version} reject {', '.join(unreadable)}",
            fix="use a newer PyTorch, or name other architectures with --arch",
            severity="error" if project.texts is None else "warning",
        )


def _unreadable_archs(situation: Situation) -> list[str]:
    version = situation.project.version
    names = (f"{arch.capability}{arch.suffix}" for arch in situation.target.archs)
    return [name for name in names if version and not re.fullmatch(release_needs(version).arch_pattern, name)]


def _serves(cuda: str, situation: Situation) -> bool:
    return all(compiles_for(cuda, arch.capability) for arch in situation.target.archs)


def _torch_knows_archs(situation: Situation) -> Iterator[Finding]:
    """PyTorch reads the architecture list itself, and rejects GPUs that came after it."""
    release = situation.torch_release
    newest = release_needs(release or "").cuda[-1]
    later = [
        arch.capability
        for arch in situation.target.archs
        if numbers(tables.generation(arch.capability).first or "") > numbers(newest)
    ]
    if release and later:
        yield finding(
            "build-unsupported-gpu-arch",
            [f"upstream builds {release} with CUDA {newest} at most"],
            summary=f"PyTorch {release} is older than GPUs of {', '.join(later)}, and may reject them",
            fix="use a newer PyTorch, or an older architecture with PTX, like --arch 8.0+PTX",
            severity="warning",
        )


def nvcc_suits_source(situation: Situation) -> Iterator[Finding]:
    cuda, project, torch = situation.cuda, situation.project, situation.python.torch
    if cuda is None:
        return
    found = f"nvcc is CUDA {cuda}"
    if situation.options.cuda not in (None, cuda):
        yield finding(
            "build-cuda-mismatch",
            [found],
            summary=f"there is no CUDA {situation.options.cuda} toolkit",
            fix=_FOR_OLD_CUDA if numbers(situation.options.cuda or "") < numbers(FIRST_CONDA_CUDA) else None,
        )
    elif project.kind == "extension" and torch and torch.cuda and numbers(torch.cuda)[0] != numbers(cuda)[0]:
        yield finding(
            "build-cuda-mismatch", [found, f"torch {torch.version} was built with CUDA {torch.cuda}"]
        )
    elif project.version:
        yield from _against_release(cuda, project.version, project.text(CUDA_CMAKE))


def _against_release(cuda: str, version: str, cuda_cmake: str) -> Iterator[Finding]:
    stated = re.search(r"requires CUDA (\d+\.\d+)", cuda_cmake)
    oldest = stated[1] if stated else release_needs(version).oldest_cuda
    tried = release_needs(version).cuda
    evidence = [f"nvcc is CUDA {cuda}", f"upstream builds {version} with CUDA {', '.join(tried)}"]
    if numbers(cuda) < numbers(oldest):
        yield finding("build-cuda-mismatch", evidence, summary=f"this source needs CUDA {oldest} or newer")
    elif not numbers(tried[0])[0] <= numbers(cuda)[0] <= numbers(tried[-1])[0]:
        summary = f"PyTorch {version} is not known to compile with CUDA {numbers(cuda)[0]}"
        yield finding("build-cuda-mismatch", evidence, summary=summary, severity="warning")


def driver_runs_result(situation: Situation) -> Iterator[Finding]:
    cuda = situation.cuda
    for machine in situation.target.machines if cuda else ():
        fit = driver_fit(cuda or "", machine)
        # A draft's kernels are PTX alone.
        fatal = fit is DriverFit.TOO_OLD or (fit is DriverFit.MINOR and situation.options.draft)
        if fatal or (fit is DriverFit.MINOR and situation.target.ptx):
            trouble = "run this build" if fatal else "compile this build's PTX"
            yield finding(
                "driver-too-old",
                [f"nvcc is CUDA {cuda}", f"the driver supports CUDA {driver_cuda(machine)}"],
                summary=f"the driver of {machine.name or 'this machine'} will not {trouble}",
                fix=f"use an older toolkit, or {_CONDA}",
                severity="error" if fatal else "warning",
            )


CHECKS = (
    tools_present,
    host_compiler_suits_nvcc,
    glibc_suits_nvcc,
    trial_passed,
    host_compiler_suits_source,
    clang_suits_source,
    openmp_suits_compiler,
    linker_suits_text_layout,
)
CUDA_CHECKS = (nvcc_knows_archs, torch_reads_archs, nvcc_suits_source, driver_runs_result)
"""These need only the toolkit's release."""
