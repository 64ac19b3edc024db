"""``torchup build``: PyTorch, an extension or a CUDA project, from source."""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

from torchup.environment.installers import MiscompiledError
from torchup.environment.locate import find_environment
from torchup.environment.python_files import python_arch, python_version
from torchup.features.build.elsewhere.handover import build_elsewhere
from torchup.features.build.facts import Folders, Project, Python
from torchup.features.build.here import build_here, suitable_toolchain
from torchup.features.build.options import BuildOptions, Elsewhere
from torchup.features.build.packages.fetch import WantedPackage, package_named, read_package
from torchup.features.build.packages.metadata import PackageSource
from torchup.features.build.packages.wheels import build_package
from torchup.features.build.recipe.target import choose_target
from torchup.features.build.result import SourceBuild
from torchup.features.build.session import BuildSession, default_work_dir
from torchup.features.build.source.named import read_source
from torchup.features.build.source.project import recognise
from torchup.features.build.source.survey import survey_tree
from torchup.features.build.toolchain.interpreter import read_python
from torchup.machine.machine import Machine
from torchup.machine.named import MachineRef, resolve_machines
from torchup.machine.profiles import find_profile
from torchup.system.config import Config, load_config
from torchup.system.errors import TorchupError, UsageError
from torchup.system.files import absolute, replacing
from torchup.system.host import Host, StrPath
from torchup.system.package_names import normalise
from torchup.system.progress import SILENT, Progress
from torchup.system.secrets import redact

Group = TypeVar("Group", BuildOptions, Elsewhere)


def build(
    source: StrPath,
    *,
    machines: MachineRef | Iterable[MachineRef] = (),
    env: StrPath | None = None,
    archs: str | Iterable[str] = (),
    cpu: bool = False,
    cuda: str | None = None,
    ptx: bool = False,
    debug: bool = False,
    static_cuda: bool = False,
    minimal: bool = False,
    draft: bool = False,
    third_party: StrPath | None = None,
    cudnn: bool | None = None,
    nccl: bool | None = None,
    magma: bool | None = None,
    acl: bool | None = None,
    blas: str | None = None,
    openmp: str | None = None,
    variables: Mapping[str, str] | None = None,
    toolchain: str = "system",
    jobs: int | None = None,
    container: bool = False,
    base_image: str | None = None,
    runtime: str | None = None,
    partition: str | None = None,
    time: str | None = None,
    job_options: Iterable[str] = (),
    account: str | None = None,
    work_dir: StrPath | None = None,
    output_dir: StrPath | None = None,
    bundle: str = "copy",
    configure_only: bool = False,
    dry_run: bool = False,
    host: Host | None = None,
    progress: Progress = SILENT,
) -> SourceBuild:
    """Build a PyTorch release like "2.6.0", a package like "flash-attn", or a source tree or archive.

    The source is copied and ``env`` only lends its Python and its torch: neither is changed. Calling again
    resumes. A build that is refused or fails is returned with that ``state``, and ``findings`` say why.
    """
    given = {**locals(), "variables": dict(variables or {}), "job_options": tuple(job_options)}
    archs = (archs,) if isinstance(archs, str) else tuple(archs)
    options = _grouped(BuildOptions, given, archs=archs, third_party=_existing_folder(third_party))
    where = _grouped(Elsewhere, given, container=container or bool(base_image))
    host = host or Host()
    config = load_config(host)
    if platform.system() != "Linux" and not dry_run:
        raise UsageError("torchup builds only on Linux", "use WSL, or a published wheel: torchup install")
    at_hand = read_source(os.fspath(source))
    named = None if at_hand else _package(os.fspath(source))
    python = _python(env, options, where, host)
    package = None
    if named and not dry_run:
        package = read_package(os.fspath(source), python=python.version, host=host, progress=progress)
    elif named:
        progress.note(f"{named.name} is taken for a package; a dry run shows the recipe without fetching it")
    place, project = at_hand or _package_source(named, package, config)
    environ = host.child_environ(options.variables)
    target = choose_target(_machines(machines, partition, config, host), project, python, options, environ)

    def session_with(toolchain: str) -> BuildSession:
        profile = [name for name in ("minimal", "draft") if getattr(options, name)]
        variant = (python.path, static_cuda, debug, toolchain, where.container, *profile)
        root = _folder(work_dir) or default_work_dir(config, place, project.name, target, *variant)
        _check_apart(place, root)
        usual = root / "install" if project.kind == "cmake" else config.cache_dir / "wheels"
        facts = (place, project, target, python, replace(options, toolchain=toolchain), Folders(root))
        return BuildSession(*facts, _folder(output_dir) or usual, config, host, progress).reread()

    def here(output: Path | None = None) -> SourceBuild:
        if toolchain == "auto":
            session = suitable_toolchain(session_with("system"), session_with("conda"))
        else:
            session = session_with(toolchain)
        return build_here(replace(session, output_dir=output) if output else session, dry_run)

    if where:
        return build_elsewhere(session_with(toolchain), where, dry_run)
    if package and project.kind == "extension":
        return _copied_to(build_package(session_with(toolchain), package, here), _folder(output_dir))
    return here()


def package_wheel(
    requirement: str,
    env: StrPath,
    *,
    machines: Iterable[MachineRef] = (),
    host: Host | None = None,
    progress: Progress = SILENT,
) -> Path:
    """A wheel of a package for the torch in ``env``: from the cache, from its publisher, or compiled.

    ``requirement`` is as for pip: a name with versions, an address or a path.
    """
    path = absolute(requirement)
    source = path.as_uri() if os.path.exists(path) else requirement
    made = build(
        source, env=env, machines=machines, toolchain="auto", bundle="none", host=host, progress=progress
    )
    if made.wheel:
        return made.wheel
    cause, *others = sorted(made.findings, key=lambda found: found.severity != "error")
    failed = [line for found in others if found.id == "build-failed" for line in found.evidence[-1:]]
    message = "\n  ".join([f"cannot build {made.name}: {cause.summary}", *cause.evidence, *failed])
    hint = cause.fix or f"run torchup build {shlex.quote(requirement)} to see more"
    if re.search(r"\d\)?: (fatal )?error\b", message):
        raise MiscompiledError(normalise(made.name), message, hint)
    raise TorchupError(message, hint)


def _package(text: str) -> WantedPackage:
    package = package_named(text)
    if package is None or (package.name in ("torch", "pytorch") and not package.url):
        raise UsageError(
            f"{redact(text)!r} is not a folder, an archive or a PyTorch release",
            "give a path, a number like 2.6.0, a package like flash-attn, or git+URL",
        )
    return package


def _package_source(
    named: WantedPackage | None, fetched: PackageSource | None, config: Config
) -> tuple[Path, Project]:
    """A dry run fetches nothing, so it shows the recipe of a usual extension."""
    if fetched and fetched.released and not fetched.compiles_against_torch:
        raise UsageError(
            f"{fetched.name} {fetched.version} of the package index does not compile against PyTorch",
            f"install it with pip or uv; for a folder of that name, write ./{fetched.name}",
        )
    if fetched:
        return fetched.path, recognise(survey_tree(fetched.path), fetched.name)
    name = named.name if named else ""
    return config.cache_dir / "sources" / name, Project("extension", name, "setup.py")


def _copied_to(made: SourceBuild, folder: Path | None) -> SourceBuild:
    if not (made.wheel and folder):
        return made
    with replacing(folder / made.wheel.name) as scratch:
        shutil.copyfile(made.wheel, scratch)
    return replace(made, wheel=folder / made.wheel.name)


def _grouped(kind: type[Group], given: Mapping[str, Any], **changed: object) -> Group:
    """The public function's arguments of the same names."""
    return kind(**{**{field.name: given[field.name] for field in fields(kind)}, **changed})


def _python(env: StrPath | None, options: BuildOptions, where: Elsewhere, host: Host) -> Python:
    """An environment for nodes of another architecture cannot be started here."""
    environment = find_environment(host, env)
    arch, version = python_arch(environment), python_version(environment)
    if where and arch and version and arch != platform.machine():
        site = next(iter(environment.site_packages()), environment.prefix)
        return Python(str(environment.python), "{}.{}".format(*version), arch, str(site))
    return read_python(environment.python, host, options.variables)


def _machines(
    refs: MachineRef | Iterable[MachineRef], partition: str | None, config: Config, host: Host
) -> tuple[Machine, ...]:
    """A partition that has not been probed is an unknown machine, not this login node."""
    if refs or partition is None:
        return resolve_machines(refs, host)
    return resolve_machines(partition, host) if find_profile(config, partition) else (Machine(),)


def _folder(path: StrPath | None) -> Path | None:
    if path is None:
        return None
    folder = absolute(path).resolve()
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if not nearest.is_dir():
        raise UsageError(f"{nearest} is not a folder", "name a folder; it is made if need be")
    return folder


def _existing_folder(path: StrPath | None) -> str | None:
    if path is not None and not absolute(path).is_dir():
        raise UsageError(
            f"{os.fspath(path)} is not a folder", "name one with a source tree for each submodule"
        )
    return None if path is None else str(absolute(path).resolve())


def _check_apart(source: Path | str, work_dir: Path) -> None:
    if isinstance(source, Path) and source.is_relative_to(work_dir):
        raise UsageError(
            f"the source is inside the work folder {work_dir}", "give --work-dir a folder of its own"
        )
