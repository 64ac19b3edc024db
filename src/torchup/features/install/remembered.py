"""What an environment remembers of earlier requests, so that an upgrade keeps it and a repeat is quick."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torchup.catalogue.build import COMPANIONS
from torchup.environment.destination import Destination
from torchup.features.plan import Change, Plan, PlanOptions, ProjectOptions, Wanted, parse_packages, several
from torchup.system.progress import Progress
from torchup.system.secrets import redact
from torchup.system.serial import to_json

_LISTS = ("requirements", "editable", "extras", "groups")


def from_anywhere(text: str) -> str:
    """A path made absolute, since a later command may be run in another folder. Anything else stays."""
    return os.path.abspath(text) if os.path.exists(text.partition("[")[0] or text) else text


def project_entry(
    earlier: Mapping[str, Any], asked: ProjectOptions, wanted: Wanted, plan: Plan
) -> dict[str, Any]:
    """The last project in full, and of those before it the names of their packages."""
    if not asked.requirements and not asked.editable:
        return dict(earlier)
    names = (
        need.name for need in wanted.needs if need.name and need.kind == "index" and need.origin != "--with"
    )
    return {
        "requirements": [redact(from_anywhere(each)) for each in several(asked.requirements)],
        "editable": list(map(from_anywhere, several(asked.editable))),
        "extras": several(asked.extras),
        "groups": several(asked.groups),
        "relax": asked.relax,
        "names": sorted({*earlier.get("names", ()), *names}),
        "digest": _digest(wanted),
        "changes": to_json(plan.changes),
    }


def _digest(wanted: Wanted) -> str:
    limits = [f"{limit.package}{limit.versions}" for limit in wanted.limits if limit.from_project]
    constraints = [need.text for need in (*wanted.settings.constraints, *wanted.settings.overrides)]
    asked = [wanted.as_written or wanted.others, limits, constraints, wanted.settings.index, wanted.relax]
    return hashlib.sha256(json.dumps(asked).encode()).hexdigest()


def is_installed_project(destination: Destination, wanted: Wanted) -> bool:
    """Whether the files ask for what they did last time, and every package is as that install left it."""
    record, installed = destination.record, destination.installed
    # A folder that is installed as a copy may have been edited since.
    has_copies = any(need.kind == "folder" and (need.compiles or not need.editable) for need in wanted.needs)
    if record is None or has_copies or record.project.get("digest") != _digest(wanted):
        return False
    present = (
        (installed[name].version, version) for name, version in record.packages.items() if name in installed
    )
    return not record.build.is_wheel or all(now == then for now, then in present)


def recorded_changes(destination: Destination) -> tuple[Change, ...]:
    rows = destination.record.project.get("changes", ()) if destination.record else ()
    return tuple(Change(**row) for row in rows)


def with_remembered(options: PlanOptions, destination: Destination, progress: Progress) -> PlanOptions:
    """The request of an upgrade, with all that was asked for before and has not been uninstalled since."""
    record = destination.record
    if record is None:
        return options
    project, names = options.project, record.project.get("names", ())
    if not project.requirements and not project.editable:
        lists = {key: list(record.project.get(key, ())) for key in _LISTS}
        gone = [each for each in (*lists["requirements"], *lists["editable"]) if not _is_there(each)]
        if gone:
            progress.note(f"note: {gone[0]} cannot be read again, so its packages are kept without its pins")
        elif record.project:
            project = ProjectOptions(**lists, relax=project.relax or bool(record.project.get("relax")))
    earlier = {
        _name_of(text): text for text in (*names, *record.with_packages) if _is_there(text, named=True)
    }
    settled = {*map(_name_of, several(options.with_packages)), *several(options.without), "torch"}
    kept = [
        name if name in COMPANIONS else text
        for name, text in earlier.items()
        if name not in settled
        and (name in destination.installed or not name.replace("-", "").isalnum() or name == "cuda-toolkit")
    ]
    return replace(options, with_packages=(*kept, *several(options.with_packages)), project=project)


def _is_there(place: str, *, named: bool = False) -> bool:
    is_elsewhere = "://" in place or (named and not place.startswith((".", os.sep)) and os.sep not in place)
    return "****" not in place and (
        is_elsewhere or os.path.exists(place.partition("[")[0]) or os.path.exists(place)
    )


def _name_of(text: str) -> str:
    """The text itself for a path or an address."""
    wanted = parse_packages(None, [text], ())
    if wanted.toolkit:
        return "cuda-toolkit"
    return next(iter((*wanted.required, *(need.name or text for need in wanted.needs))), "torch")
