"""Carrying out a job."""

from __future__ import annotations

from dataclasses import replace

from torchup.environment.installers import NotBuiltError
from torchup.features.install.conclude import conclude
from torchup.features.install.job import Context, InstallJob
from torchup.features.install.work import carry_out
from torchup.features.plan import Change
from torchup.system.errors import TorchupError
from torchup.system.units import format_size


def change(context: Context, job: InstallJob) -> None:
    """Unless it only downloads, the caller has opened the environment's transaction."""
    if job.work.steps or job.work.fetch:
        _announce(context, job)
    if context.settings.download:
        job.work.perform()
    else:
        carry_out(job.work, context.destination.prefix)
        conclude(context, job)


def without_unbuilt(context: Context, error: NotBuiltError) -> Context:
    """Conda would have brought the C library that such a package binds, so ``--relax`` leaves it out."""
    wanted = context.request.wanted
    need = next((need for need in wanted.needs if need.name == error.package), None)
    if need is None or need.origin == "--with":
        raise error
    message = f"{need.origin}: {error.message}"
    if not (need.from_conda and need.relaxable):
        raise TorchupError(message, error.hint + "; --relax leaves it out" * need.from_conda)
    context.progress.note(f"warning: {message}\nGoing on without it")
    why = "PyPI has it only as source, which does not build here; conda has it built"
    wanted = replace(
        wanted,
        needs=tuple(each for each in wanted.needs if each.name != error.package),
        changes=(*wanted.changes, Change(error.package, need.versions, "", why, need.origin)),
    )
    return replace(context, request=replace(context.request, wanted=wanted))


def _announce(context: Context, job: InstallJob) -> None:
    size = job.work.download_bytes
    amount = f"; up to {format_size(size)} to download" if size else ""
    context.progress.note(f"Chosen: {job.plan.summary}{amount}")
    for warning in job.plan.warnings:
        context.progress.note(f"note: {warning}")
