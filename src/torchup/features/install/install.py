"""``torchup install``: from nothing to a PyTorch that is proven to run.

The steps stand below in their order: look at the environment, decide (``routes/select.py``), change it
(``change.py``), prune, and prove. All of them run inside one transaction.
"""

from __future__ import annotations

import dataclasses
import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from torchup.catalogue.build import Build
from torchup.environment.destination import Destination, check_usable, destination_prefix, look_at
from torchup.environment.installers import NotBuiltError
from torchup.environment.transaction import changing, transaction_on, unfinished
from torchup.features.install.change import change, past_unbuilt
from torchup.features.install.job import Context, InstallJob, InstallSettings, scratch_folder
from torchup.features.install.keeping import asked_to_keep, check_keepable, keep_choice
from torchup.features.install.pin import is_pinned, pin_file
from torchup.features.install.pythons import version_of_python
from torchup.features.install.remembered import from_anywhere, with_remembered
from torchup.features.install.result import Installation
from torchup.features.install.routes.layered import site_python
from torchup.features.install.routes.select import prepare
from torchup.features.install.undo import undo_last
from torchup.features.plan import (
    Machines,
    NoTargetError,
    OtherPython,
    Plan,
    PlanOptions,
    ProjectOptions,
    Request,
    find_machines,
    flags_of,
    machine_misfits,
    make_request,
    no_target,
    parse_python,
    parse_requirement,
    repeating,
    series_of,
    several,
)
from torchup.features.verify import Verification, verify
from torchup.indexes.folders import read_manifest
from torchup.indexes.http import Client
from torchup.machine.named import MachineRef, listed
from torchup.system.conda import CONDA_PROGRAMS
from torchup.system.config import load_config
from torchup.system.errors import UsageError
from torchup.system.files import absolute
from torchup.system.host import Host, StrPath
from torchup.system.progress import SILENT, Progress
from torchup.system.units import format_size

INSTALLERS = ("uv", "pip", *CONDA_PROGRAMS)
_NOTHING_ASKED = (PlanOptions(), InstallSettings())


def install(
    machines: MachineRef | Iterable[MachineRef] = (),
    *,
    env: StrPath | None = None,
    torch: str | None = None,
    python: str | None = None,
    with_packages: Sequence[str] = (),
    without: Sequence[str] = (),
    cpu: bool = False,
    nightly: bool = False,
    sources: str | Sequence[str] | None = None,
    wheel_dirs: Sequence[StrPath] = (),
    partitions: Sequence[str] = (),
    installer: str | None = None,
    base_python: StrPath | None = None,
    on_site_torch: bool = False,
    download: StrPath | None = None,
    upgrade: bool = False,
    reinstall: Sequence[str] = (),
    prune: bool = False,
    pin: bool = True,
    verify: bool = True,
    dry_run: bool = False,
    undo: bool = False,
    requirements: Sequence[StrPath] = (),
    editable: Sequence[StrPath] = (),
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    relax: bool = False,
    lock: StrPath | None = None,
    save: bool = False,
    host: Host | None = None,
    progress: Progress = SILENT,
) -> Installation:
    """Install what ``plan`` chooses, as confirmed against the live indexes, then verify it.

    ``ok`` is False when nothing fits or the checks fail; a step that fails raises ``TorchupError``.
    A build that torchup installed earlier stays while it fits, unless ``upgrade`` is set.
    ``requirements`` are project files or folders, whose pins hold unless ``relax`` is set.
    ``lock`` writes the installed set to a file, and ``save`` writes the choice into a uv project.
    Any failure leaves the environment as it was, and ``undo`` takes back the last change of its packages.
    """
    host = host or Host()
    _check_combination(installer, env, download, on_site_torch, prune)
    if on_site_torch:
        base_python = site_python(host, str(base_python) if base_python else None)
    keeping = asked_to_keep(lock, save, several(requirements))
    project = ProjectOptions(
        requirements or tuple(filter(None, [keeping.project])), editable, extras, groups, relax
    )
    options = PlanOptions(torch, python, with_packages, without, cpu, nightly, sources, wheel_dirs, project)
    settings = InstallSettings(
        installer=installer,
        base_python=str(base_python) if base_python else None,
        upgrade=upgrade,
        reinstall=tuple(map(canonicalize_name, several(reinstall))),
        with_packages=tuple(
            text if parse_requirement(text) else from_anywhere(text) for text in several(with_packages)
        ),
        project=project,
        dry_run=dry_run,
        download=absolute(download) if download else None,
        on_site_torch=on_site_torch,
        pin=pin,
        keeping=keeping,
    )
    machines = listed(machines or ())
    if undo:
        if machines or partitions or prune or (options, replace(settings, dry_run=False)) != _NOTHING_ASKED:
            raise UsageError("--undo chooses and installs nothing", "give it only --env")
        return undo_last(destination_prefix(host, env), dry_run, progress)
    flags = flags_of(machines, partitions, options, env, download)
    found, prefix = find_machines(machines, partitions, host), destination_prefix(host, env)
    with scratch_folder(load_config(host)) as scratch, _turn(prefix, settings, progress):
        destination = Destination(prefix) if download else look_at(prefix)
        if upgrade:
            options = with_remembered(options, destination, progress)
            settings = replace(settings, project=options.project)
        try:
            request = _request(found, options, settings, destination, host)
            context, job = _changed(Context(request, settings, destination, scratch, progress))
        except NoTargetError as problem:
            return repeating(_result(no_target(problem)), flags)
        result = keep_choice(context, job, _report(context, job, prune, verify))
    return repeating(result, flags)


def _changed(context: Context) -> tuple[Context, InstallJob]:
    """Deciding and changing can each show that the request has to be made again."""
    try:
        job = prepare(context)
        check_keepable(context, job)
        if job.plan.build and not context.settings.dry_run:
            with _turn(context.destination.prefix, context.settings, context.progress):
                change(context, job)
    except OtherPython as other:
        return _changed(replace(context, request=other.request))
    except NotBuiltError as error:
        return _changed(past_unbuilt(context, error))
    return context, job


def _check_combination(
    installer: str | None, env: StrPath | None, download: StrPath | None, on_site_torch: bool, prune: bool
) -> None:
    if installer is not None and installer not in INSTALLERS:
        raise UsageError(f"there is no installer named {installer!r}", f"use one of {', '.join(INSTALLERS)}")
    if download is not None and not os.fspath(download):
        raise UsageError("--download is empty", "name the folder that the wheels go into")
    conda = installer in CONDA_PROGRAMS
    if download and (env or on_site_torch or prune or conda):
        hint = (
            "leave out --env, --on-site-torch, --prune and conda; they belong to the install from that folder"
        )
        raise UsageError("--download writes a folder of wheels and makes no environment", hint)
    if on_site_torch and (prune or conda):
        raise UsageError(
            "--on-site-torch leaves the site's torch as it is", "leave out --prune and --installer"
        )
    if download:
        from torchup.features.install.routes.download import check_folder

        check_folder(absolute(download))


def _turn(prefix: Path, settings: InstallSettings, progress: Progress) -> AbstractContextManager[object]:
    if settings.download:
        return nullcontext()
    if settings.dry_run:
        if finding := unfinished(prefix):
            progress.note(f"note: {finding.summary}, so a real run may take other steps")
        return nullcontext()
    check_usable(prefix)
    return changing(prefix, progress)


def _request(
    machines: Machines, options: PlanOptions, settings: InstallSettings, destination: Destination, host: Host
) -> Request:
    asked = options if destination.environment else _with_python(options, settings, machines, host)
    prefix = None if settings.download else destination.prefix
    return make_request(machines, asked, prefix, host, lambda pip, url: Client(host, pip).text(url))


def _with_python(
    options: PlanOptions, settings: InstallSettings, machines: Machines, host: Host
) -> PlanOptions:
    """A named interpreter settles a new environment's Python, and so does a downloaded folder."""
    native = all(machine.arch in (None, machines.here.arch) for machine in machines.named)
    if settings.base_python and native:
        version = version_of_python(host, settings.base_python)
        if options.python and series_of(parse_python(options.python)) != series_of(version):
            raise UsageError(f"{settings.base_python} is Python {version}", "leave out --python")
        return replace(options, python=version)
    if options.wheel_dirs and not options.python:
        return replace(options, python=read_manifest(absolute(several(options.wheel_dirs)[0])).python)
    return options


def _result(plan: Plan) -> Installation:
    return Installation(**{field.name: getattr(plan, field.name) for field in dataclasses.fields(Plan)})


def _report(context: Context, job: InstallJob, prune: bool, verify: bool) -> Installation:
    settings, prefix, build = context.settings, context.destination.prefix, job.plan.build
    result = replace(_result(job.plan), dry_run=settings.dry_run)
    if build is None:
        return result
    result = replace(result, ok=True, download_bytes=job.work.download_bytes)
    if settings.download:
        left = f"torchup install --wheel-dir {shlex.quote(str(settings.download))}"
        changed = bool(job.work.packages) and not settings.dry_run
        return replace(result, wheel_dir=settings.download, left_to_run=left, changed=changed)
    if settings.dry_run:
        if prune:
            context.progress.note("note: the environment would be pruned after these steps")
        return replace(result, env=prefix)
    transaction = transaction_on(prefix)
    can_go_back = bool(job.work.change) and "torch" in context.destination.installed
    if prune or not can_go_back:
        transaction.commit()  # pruning must not keep what it frees, nor a Ctrl-C lose a first install
    pruned = prune and _prune(context)
    verification = _prove(context, build, job.plan) if verify else None
    if verification and not verification.ok and can_go_back and transaction.undo():
        return replace(result, env=prefix, verification=verification, undone=True, ok=False)
    is_proven = verify and not context.request.machines.named
    return replace(
        result,
        env=prefix,
        changed=bool(job.work.steps) or pruned,
        pin=pin_file(prefix) if is_pinned(prefix) else None,
        verification=verification,
        left_to_run=None if is_proven else f"torchup verify --env {shlex.quote(str(prefix))}",
        ok=verification is None or verification.ok,
    )


def _prune(context: Context) -> bool:
    from torchup.features.repack import prune

    request, prefix = context.request, context.destination.prefix
    if request.target.accelerator != "cuda":
        context.progress.note("note: nothing was pruned, since the target has no NVIDIA GPU")
        return False
    machines = request.target.machines
    pruning = prune(prefix, machines=machines, in_place=True, host=request.host, progress=context.progress)
    transaction_on(prefix).commit()
    for warning in pruning.warnings:
        context.progress.note(f"warning: {warning}")
    context.progress.note(f"Pruning freed {format_size(pruning.removed_bytes)}")
    return pruning.removed_bytes > 0


def _prove(context: Context, build: Build, plan: Plan) -> Verification | None:
    """What can be checked here. An environment for other machines has the rest checked there."""
    request = context.request
    elsewhere = bool(request.machines.named)
    if elsewhere and machine_misfits(replace(build, jetpack=()), request.machines.here, use_gpus=False):
        return None
    cpu_only = elsewhere or request.wanted.cpu
    # A package that was there before, and broken, is no reason to undo this install.
    packages = plan.packages if build.is_wheel else None
    return verify(
        context.destination.prefix,
        cpu_only=cpu_only,
        packages=packages,
        host=request.host,
        progress=context.progress,
    ).insisting_on({need.name for need in request.wanted.needs if need.origin == "--with"})
