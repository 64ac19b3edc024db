"""Packages that must match torch: its companions, compiled extensions and NumPy."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torchup.binary.demangle import demangle
from torchup.catalogue.build import COMPANIONS
from torchup.catalogue.companions import accepts_cuda, companions_of, needs_numpy1, releases
from torchup.environment.import_path import Companion, Torch, cuda_of_tag
from torchup.environment.loaded_libraries import Extension
from torchup.features.doctor import wording
from torchup.features.doctor.facts import Facts
from torchup.features.doctor.problem import Check, Problem, Repair, problem
from torchup.features.doctor.requirements import satisfies
from torchup.system.units import numbers

_TAGGED_TORCH = re.compile(r"(?:pt(\d)(\d\d?)|torch(\d)\.(\d+))(?!\d)")


def _judged(facts: Facts) -> tuple[Extension, ...]:
    """While torch itself lacks a library, every extension seems to lack something."""
    return () if facts.native.missing else facts.native.extensions


def companions(facts: Facts) -> Iterator[Problem]:
    torch = facts.torch
    if torch is None:
        return
    for companion in facts.companions:
        broken = [each for each in _judged(facts) if each.package == companion.name and each.unresolved]
        reasons = [*_other_release(torch, companion), *_other_cuda(torch, companion)]
        if not (reasons or broken):
            continue
        right = companions_of(torch.version).get(companion.name)
        repair = _companion_repair(companion, right) if not facts.conda_package(companion.name) else None
        yield problem(
            "companion-version-mismatch",
            [
                wording.torch_line(facts),
                *reasons,
                *(line for each in broken[:1] for line in _symbol_lines(each)),
            ],
            summary=f"{companion.name} {companion.version} belongs to another PyTorch",
            fix=_companion_fix(facts, torch, companion.name, right),
            repair=repair,
        )


def _companion_repair(companion: Companion, right: str | None) -> Repair | None:
    if right is None:
        return None
    # The same release for another CUDA would pass for installed already.
    same = companion.version.partition("+")[0] == right
    return Repair(add=(f"{companion.name}=={right}",), remove=(companion.name,) if same else ())


def _companion_fix(facts: Facts, torch: Torch, name: str, right: str | None) -> str:
    if right is None:
        return wording.rebuild_line(facts, name)
    if facts.conda_package(name):
        return wording.conda_line(facts, f"{name}={right}")
    record = facts.package("torch")
    if record and "+" in record.version:  # From one of PyTorch's own indexes.
        return wording.install_line(facts, "--torch", torch.version.partition("+")[0])
    return wording.pip_line(facts, "install", "--force-reinstall", "--no-deps", f"{name}=={right}")


def _other_release(torch: Torch, companion: Companion) -> Iterator[str]:
    release, version = torch.version.partition("+")[0], companion.version.partition("+")[0]
    right = companions_of(release).get(companion.name)
    partners = [each for each in releases() if companions_of(each).get(companion.name) == version]
    asked = [
        line for line in companion.requires if re.match(r"torch\s*\(?\s*[=><~]", line) and ";" not in line
    ]
    if asked and not satisfies(release, asked[0]):
        yield f"{companion.name} {version} requires {asked[0]}"
    elif right and partners and version != right and not asked:
        # The releases that pin nothing use torch's stable interface, and so work with later torches.
        stable = (
            companion.name == "torchaudio" and numbers(version) >= (2, 11) and numbers(release) >= (2, 11)
        )
        if not stable and numbers(version)[:2] != numbers(right)[:2]:
            yield f"{companion.name} {version} is for torch {partners[0]}; this one's is {right}"


def _other_cuda(torch: Torch, companion: Companion) -> Iterator[str]:
    theirs = cuda_of_tag(companion.version)
    if torch.cuda and companion.name == "torchvision" and companion.version.endswith("+cpu"):
        yield "torchvision is a CPU build, so its operators fail on CUDA tensors"
    elif (theirs and torch.accelerator == "cpu") or (
        theirs and torch.cuda and not accepts_cuda(companion.name, companion.version, theirs, torch.cuda)
    ):
        yield f"{companion.name} is built for CUDA {theirs}"


def _symbol_lines(extension: Extension) -> list[str]:
    more = f", and {len(extension.unresolved) - 1} more" if len(extension.unresolved) > 1 else ""
    return [
        f"{extension.path} needs a symbol that this torch lacks: {demangle(extension.unresolved[0])}{more}",
        *(["it was compiled with the other _GLIBCXX_USE_CXX11_ABI setting"] if extension.other_abi else []),
    ]


def extensions(facts: Facts) -> Iterator[Problem]:
    packages: dict[str, list[Extension]] = {}
    for extension in _judged(facts):
        if extension.package not in (*COMPANIONS, *facts.with_torch_plugins):
            packages.setdefault(extension.package, []).append(extension)
    for package, files in packages.items():
        broken = [each for each in files if each.unresolved or _lost_libraries(each)]
        # Some packages ship one file for each torch or CUDA, and choose among them when imported.
        alternatives = {_without_numbers(each) for each in files if each not in broken}
        broken = [each for each in broken if _without_numbers(each) not in alternatives]
        for first in broken[:1]:
            lost = [
                f"{first.path} needs {name}, which this torch does not bring"
                for name in _lost_libraries(first)
            ]
            yield _extension_problem(facts, package, lost[:1] or _symbol_lines(first))


def _lost_libraries(extension: Extension) -> list[str]:
    wanted = ("libtorch_cuda", "libc10_cuda", "libcudart.so")
    return [each.name for each in extension.missing if each.name.startswith(wanted)]


def _without_numbers(extension: Extension) -> str:
    return re.sub(r"\d+", "", str(extension.path))


def tagged_extensions(facts: Facts) -> Iterator[Problem]:
    """Versions like 2.1.2+pt24cu121 name their torch. The symbols decide where they can be read."""
    read = {extension.package for extension in facts.native.extensions}
    for package in facts.packages if facts.torch else ():
        tag = _TAGGED_TORCH.search(package.version.partition("+")[2])
        if tag and facts.torch and package.name not in read and facts.package(package.name) is package:
            built_for = ".".join(filter(None, tag.groups()))
            cuda = cuda_of_tag(package.version)
            other_cuda = cuda and numbers(cuda)[:1] != numbers(facts.cuda or "")[:1]
            if numbers(built_for) != numbers(facts.torch.version)[:2] or other_cuda:
                line = f"{package.name} {package.version} is for torch {built_for}" + (
                    f", CUDA {cuda}" if cuda else ""
                )
                yield _extension_problem(facts, package.name, [line])


def _extension_problem(facts: Facts, package: str, evidence: list[str]) -> Problem:
    fix, repair = wording.replacement(facts, package)
    return problem(
        "extension-abi-mismatch",
        [wording.torch_line(facts), *evidence, *wording.release_that_loads(facts, package)],
        summary=f"{package} was compiled for another PyTorch",
        fix=fix,
        repair=repair,
    )


def cannot_load(facts: Facts) -> Iterator[Problem]:
    """For an extension, the loader has already said which of torch's libraries it misses."""
    followed = {each.package for each in facts.native.extensions} - set(facts.with_torch_plugins)
    for fault in () if facts.native.missing else facts.faults:
        if fault.kind != "system" and (fault.is_of_machine or fault.package not in followed):
            fix, repair = wording.replacement(facts, fault.package, by_table=fault.kind == "cuda")
            if fault.kind == "absent":
                upgrade = wording.install_line(facts, "--upgrade", "--with", fault.package)
                fix, repair = f"{upgrade}  # moves to a PyTorch that brings it", None
            loading = wording.release_that_loads(facts, fault.package) if repair else []
            yield problem(
                "package-cannot-load",
                [wording.torch_line(facts), str(fault), *loading],
                summary=f"{fault.package} {fault.version} cannot "
                + ("load here" if fault.kind != "kernels" and fault.fatal else "use this GPU"),
                fix=fix,
                severity="error" if fault.fatal else "warning",
                repair=repair,
            )


def numpy2(facts: Facts) -> Iterator[Problem]:
    torch, numpy = facts.torch, facts.version_of("numpy")
    if torch is None or numpy is None or numbers(numpy) < (2,) or not numbers(torch.version):
        return
    if needs_numpy1(torch.version, facts.machine.os or "linux"):
        repair = None if facts.conda_package("numpy") else Repair(add=("numpy<2",))
        yield problem(
            "numpy2-mismatch",
            [wording.torch_line(facts), f"numpy {numpy}"],
            fix=None if repair else wording.conda_line(facts, "numpy<2"),
            repair=repair,
        )


def lost_dependency(facts: Facts) -> Iterator[Problem]:
    record = facts.package("torch")
    if record is None or not facts.native.arch or not facts.lacks_typing_extensions:
        return
    asked = [line for line in record.requires if re.match(r"typing.extensions\b", line)]
    if asked and not facts.version_of("typing-extensions"):
        repair = Repair(add=("typing-extensions",))
        yield problem(
            "torch-incomplete",
            [wording.torch_line(facts), f"it requires {asked[0]}, which is not installed"],
            summary="a package that PyTorch imports is not installed",
            repair=repair,
        )


CHECKS: tuple[Check, ...] = (companions, numpy2, extensions, tagged_extensions, cannot_load, lost_dependency)
