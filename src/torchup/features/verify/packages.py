"""Importing each package that is compiled or built on torch, in a process of its own."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from torchup.binary.span import DamagedFileError
from torchup.catalogue.build import COMPANIONS
from torchup.catalogue.causes import finding
from torchup.catalogue.tables import table
from torchup.environment.guest_calls import guest_answer, guest_command
from torchup.environment.import_path import Package, PathEntry
from torchup.environment.locate import Environment
from torchup.environment.packages import MAX_RECORD_BYTES, is_about_gpus, read_packages
from torchup.features.verify.result import PackageCheck
from torchup.features.verify.trial import ending
from torchup.judge.binaries import installed_binaries
from torchup.judge.imports import main_modules
from torchup.judge.rules import torch_families
from torchup.system.files import text_of
from torchup.system.finding import Finding, Severity
from torchup.system.host import Host
from torchup.system.package_names import normalise
from torchup.system.progress import Progress

_MOST_AT_ONCE = 8
_CHECKED_WITH_TORCH = re.compile("|".join(("torch", *COMPANIONS, r"(pytorch-)?triton(-.*)?")))
_MODULE_SUFFIX = re.compile(r"\.(abi3\.so|cpython-.*\.so|pyd)$")
_NO_DRIVER = re.compile(
    r"libcuda\.so|libnvidia-ml|no NVIDIA driver|driver version is insufficient|[Nn]o CUDA"
)
_SYSTEM_LIBRARY = re.compile(r"lib(?!torch|c10|cu|nv|nccl)[\w+.-]+: cannot open shared object|FFmpeg")
_OF_THE_LOADER = re.compile(
    r"undefined symbol|cannot open shared object|version `\w|_ARRAY_API|numpy\.|DLL load"
)
_LOST_NAME = re.compile(r"(?m)^(ImportError|ModuleNotFoundError|AttributeError: module)\b")
_VARIABLES = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
"""JAX would take three quarters of the GPU's memory."""


class _Subject(NamedTuple):
    package: Package
    modules: list[str]
    families: list[list[str]]
    """The libraries that call torch, each with its alternatives."""
    kernel: str | None
    is_pure: bool = False


def check_packages(
    environment: Environment,
    only: Collection[str] | None,
    host: Host,
    progress: Progress,
    *,
    gpu: bool,
    timeout_s: float,
) -> tuple[tuple[PackageCheck, ...], list[Finding]]:
    packages = read_packages(PathEntry(site, "environment") for site in environment.site_packages())
    subjects = list(filter(None, (_subject(each) for each in packages if only is None or each.name in only)))
    if not subjects:
        return (), []
    with progress.task("Importing the compiled packages", len(subjects)) as advance:

        def check(subject: _Subject) -> PackageCheck:
            outcome = _outcome(subject, environment.python, host, gpu, timeout_s)
            advance(1)
            return PackageCheck(subject.package.name, subject.package.version, **outcome)

        # A GPU in exclusive mode takes one process at a time.
        alone = [subject for subject in subjects if gpu and subject.kernel]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_AT_ONCE)) as pool:
            checks = list(pool.map(check, (subject for subject in subjects if subject not in alone)))
        checks = sorted((*checks, *map(check, alone)), key=lambda each: each.name)
    # Pure Python may refuse a login node in its own words, so only a name that it misses is held against it.
    pure = {subject.package.name for subject in subjects if subject.is_pure}
    checks = [each for each in checks if each.name not in pure or _LOST_NAME.search(each.detail)]
    return tuple(checks), list(_findings(checks, packages, pure))


def _subject(package: Package) -> _Subject | None:
    paths = [each.path for each in package.libraries]
    modules = list(dict.fromkeys(filter(None, (_module_of(path, package.site) for path in paths))))
    kernels = table("libraries")["kernels"].items()
    kernel = next((name for name, pattern in kernels if re.fullmatch(pattern, package.name)), None)
    if _CHECKED_WITH_TORCH.fullmatch(package.name):
        return None
    if not (modules or kernel):
        return _pure_subject(package)
    own = package.name.replace("-", "_")
    modules += [own] if own not in modules and (package.site / own / "__init__.py").is_file() else []
    families = _families(package) if is_about_gpus(package) and sys.platform == "linux" else []
    # Programs import torch first, and so do these packages' instructions: it loads the CUDA that they use.
    first = ["torch"] if families or kernel or is_about_gpus(package) else []
    return _Subject(package, [*first, *modules], families, kernel)


def _pure_subject(package: Package) -> _Subject | None:
    if "torch" not in " ".join((package.name, *package.always_requires)):
        return None
    record = text_of(package.metadata / "RECORD", MAX_RECORD_BYTES)
    main = main_modules((line.partition(",")[0] for line in record.splitlines()), package.name)
    return _Subject(package, ["torch", *main], [], None, is_pure=True) if main else None


def _module_of(library: Path, site: Path) -> str | None:
    """The outermost regular package around a library; failing that, the library itself if it is a module."""
    parts = Path(os.path.relpath(library, site)).parts
    if parts[0] in ("nvidia", "cusparselt", "tests", "test"):
        return None
    packages = (parts[:n] for n in range(1, len(parts)) if site.joinpath(*parts[:n], "__init__.py").is_file())
    itself = (*parts[:-1], parts[-1].partition(".")[0]) if _MODULE_SUFFIX.search(parts[-1]) else ()
    names = next(packages, itself)
    return (
        ".".join(names)
        if all(name.isidentifier() and not name.endswith("__mypyc") for name in names)
        else None
    )


def _families(package: Package) -> list[list[str]]:
    try:
        families = torch_families(installed_binaries(package))
    except DamagedFileError:
        return []
    ours = next(iter(re.findall(r"python3\.(\d+)", str(package.site))), "")
    for_this_python = (f for f in families if not re.search(rf"\.cpython-3(?!{ours}\D)", f[0].name))
    return [[str(package.site / each.path) for each in family] for family in for_this_python]


def _outcome(subject: _Subject, python: Path, host: Host, gpu: bool, timeout_s: float) -> dict[str, Any]:
    request = {"modules": subject.modules, "families": subject.families, "kernel": subject.kernel}
    command = guest_command(
        str(python), "package", json.dumps({**request, "gpu": gpu, "timeout_s": timeout_s})
    )
    result = host.run(command, env=_VARIABLES, timeout_s=2 * timeout_s)
    outcome: dict[str, Any] = guest_answer(result) or dict(zip(("status", "detail"), ending(result)))
    if not gpu and outcome["status"] == "failed" and _NO_DRIVER.search(outcome["detail"]):
        return {"status": "skipped", "detail": "it loads only where there is an NVIDIA driver"}
    return outcome


def _findings(
    checks: Sequence[PackageCheck], packages: Sequence[Package], pure: Collection[str]
) -> Iterator[Finding]:
    """It is only a warning for pure Python, and for a dependency that lacks something outside itself."""
    lines = (line for package in packages for line in package.always_requires)
    brought = {normalise(re.split(r"[^\w.-]", line)[0]) for line in lines}
    for check in (check for check in checks if check.faulty):
        evidence = [line.strip()[:300] for line in check.detail.splitlines() if line.strip()]
        evidence = [*evidence[:3], *evidence[3:][-2:]]
        subject = f"{check.name} {check.version}"
        lacks_library = bool(_SYSTEM_LIBRARY.search(check.detail)) and "undefined symbol" not in check.detail
        is_binary = check.status != "failed" or check.kernel_on or _OF_THE_LOADER.search(check.detail)
        severity: Severity = (
            "warning" if check.name in brought and (lacks_library or not is_binary) else "error"
        )
        if check.name in pure:
            fix = f"add what it imports, at a release that has that name, or take a later {check.name}"
            summary = f"{subject} does not load"
            yield finding("package-cannot-load", evidence, summary=summary, fix=fix, severity="warning")
        elif check.kernel_on:
            summary = f"a kernel of {subject} does not work on {check.kernel_on}"
            yield finding("package-kernel-failed", evidence, summary=summary)
        elif lacks_library:
            summary = f"{subject} needs a system library that is not here"
            yield finding("package-needs-system-library", evidence, summary=summary, severity=severity)
        else:
            yield finding(
                "package-cannot-load",
                evidence,
                summary=f"{subject} does not load",
                fix="torchup doctor",
                severity=severity,
            )
