"""Carrying out a job."""

from __future__ import annotations

from dataclasses import replace

from torchup.environment.installers import MiscompiledError, NotBuiltError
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


def past_unbuilt(context: Context, error: NotBuiltError) -> Context:
    """What ``--relax`` does about a package that does not build.

    A pin that this PyTorch's headers reject is lifted, since each nearer release would cost another compile.
    A conda package is left out: conda would have brought the C library that it binds.
    """
    wanted = context.request.wanted
    need = next((need for need in wanted.needs if need.name == error.package), None)
    if need is None or need.origin == "--with":
        raise error
    if isinstance(error, MiscompiledError):
        can_help, remedy = need.is_capped and need.kind == "index", "tries its newest release"
        why = "its source does not compile against this PyTorch"
        needs = [replace(x, versions="", hashes=()) if x.name == need.name else x for x in wanted.needs]
    else:
        can_help, remedy = need.from_conda, "leaves it out"
        why = "PyPI has it only as source, which does not build here; conda has it built"
        needs = [each for each in wanted.needs if each.name != need.name]
    message = f"{need.origin}: {error.message}"
    if not (can_help and need.relaxable):
        raise TorchupError(message, error.hint + f"; --relax {remedy}" * can_help)
    context.progress.note(f"warning: {message}\n--relax {remedy}")
    wanted = replace(
        wanted,
        needs=tuple(needs),
        changes=(*wanted.changes, Change(error.package, need.versions, "", why, need.origin)),
        as_written=wanted.as_written or wanted.others,
    )
    return replace(context, request=replace(context.request, wanted=wanted))


def _announce(context: Context, job: InstallJob) -> None:
    size = job.work.download_bytes
    amount = f"; up to {format_size(size)} to download" if size else ""
    context.progress.note(f"Chosen: {job.plan.summary}{amount}")
    for warning in job.plan.warnings:
        context.progress.note(f"note: {warning}")
