"""The table of formats, and which files speak for a folder. Nothing here runs a project's code."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from torchup.features.plan.needs import Need
from torchup.features.plan.project.declared import Declared, Fetch, ProjectFile, both, is_package, shown
from torchup.system.errors import UsageError
from torchup.system.files import names_in, text_of
from torchup.system.package_names import normalise

FORMATS = (
    # A pattern for the name, one for the text, and the reader. The first row that matches both is taken.
    (r"pylock(\..+)?\.toml", "", "pylock.read"),
    (r".*\.toml", "", "pyproject.read"),
    (r".*\.ya?ml", "", "conda_environment.read"),
    (r".*\.py", "", "setuptools_files.read_py"),
    (r".*\.cfg", "", "setuptools_files.read_cfg"),
    (r".*", r"(?m)^dependencies:", "conda_environment.read"),
    (r".*", r"(?m)^\[(project|tool\.\w+|build-system)\b.*\]", "pyproject.read"),
    (r".*", r"(?m)^# \$ conda create --name", "conda_environment.read_export"),
    (r".*", "", "requirements_txt.read"),
)
_UNREAD = r"pipfile(\.lock)?|(uv|poetry|pdm|pixi)\.lock|pixi\.toml|conda-lock\.ya?ml"
_IN_A_FOLDER = (
    # Tried in this order. A pattern that several files match leaves the choice to the user.
    r"requirements\.txt",
    r"environment\.ya?ml",
    r"requirements/(requirements|base|common|core|main|runtime|default)\.txt",
    r"(conda|env)\.ya?ml",
    r"[^/]*(requirements?|reqs)[^/]*\.(txt|in)",
    r"requirements/[^/]+\.(txt|in)",
    r"[^/.][^/]*\.ya?ml",
    r"[^/]+/[^/]+\.ya?ml",
)
_LIST_FOLDERS = r"requirements|conda|envs?|environments?"
_WRAPS_THE_REST = re.compile(
    r"""(?m)^\s*- *["']?((-e +)?\./?(\[.*\])?|-r +\S*requirements\.txt)["']?\s*(#.*)?$"""
)
_FOR_DEVELOPERS = re.compile(r"(?<![a-z])(dev|tests?|docs?|lint|ci|build)(?![a-z])")
_OWN_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


def read_file(file: ProjectFile, declared: Declared) -> None:
    name = os.path.basename(file.place).lower()
    if re.fullmatch(_UNREAD, name):
        hint = "name the pyproject.toml, requirements file or environment.yml beside it, or export one"
        raise UsageError(f"{shown(file.place)} is in a format that torchup does not read", hint)
    if "\0" in file.text:
        raise file.error(
            file.text.count("\n", 0, file.text.index("\0")) + 1, "this is not text", "name a project file"
        )
    reader = next(row[2] for row in FORMATS if re.fullmatch(row[0], name) and re.search(row[1], file.text))
    module, function = reader.split(".")
    getattr(import_module(f"{__package__}.{module}"), function)(file, declared)


def read_package(folder: Path, fetch: Fetch | None = None) -> Declared:
    """What building the folder would ask for."""
    whole = Declared()
    for name in _OWN_FILES:
        if (folder / name).is_file():
            part = Declared(name=whole.name, version=whole.version)
            read_file(ProjectFile.at(folder / name, fetch=fetch), part)
            whole = _joined(whole, part, lists=not whole.lists_needs)
    return whole


def _joined(first: Declared, later: Declared, *, lists: bool) -> Declared:
    """``lists`` takes the later file's dependencies too."""
    first = replace(first, name=later.name, version=later.version, compiles=first.compiles or later.compiles)
    if not lists:
        return first
    return replace(
        first,
        needs=first.needs + later.needs,
        extras={**later.extras, **first.extras},
        groups={**later.groups, **first.groups},
        conflicts=first.conflicts + later.conflicts,
        constraints=first.constraints + later.constraints,
        overrides=first.overrides + later.overrides,
        places=first.places + later.places,
        options={**later.options, **first.options},
        notes=first.notes + later.notes,
        lists_needs=later.lists_needs,
        complete=later.complete and (first.complete or later.lists_needs),
    )


def read_folder(folder: Path, fetch: Fetch | None) -> list[Declared]:
    """The folder's own list of dependencies, if it has one, and the file that pins them."""
    own = read_package(folder, fetch)
    has_list = own.complete and (any(need.name != "python" for need in own.needs) or bool(own.extras))
    kinds = [found for pattern in _IN_A_FOLDER if (found := _lists_in(folder, pattern))]
    condas = [name for found in kinds for name in found if name.endswith((".yml", ".yaml"))]
    conda = text_of(folder / condas[0]) if condas else ""
    # An environment file that installs the folder or its requirements is the whole recipe.
    if _WRAPS_THE_REST.search(conda) and condas[:1] in kinds:
        chosen = condas[:1]
    else:
        chosen = next(
            (found for found in kinds if not has_list or found[0].lower() == "requirements.txt"), []
        )
    if len(chosen) > 1:
        raise UsageError(
            f"{shown(folder)} has several lists of dependencies: {', '.join(chosen)}",
            f"choose one, as in -r {shown(folder / chosen[-1])}",
        )
    if not chosen and not own.lists_needs and own.complete and not own.extras and not own.groups:
        hint = "name the file with -r; torchup reads requirements files, pyproject.toml and environment.yml"
        raise UsageError(f"no list of dependencies was found in {shown(folder)}", hint)
    if condas and condas[0] not in chosen:
        unread = shown(folder / condas[0])
        own.notes.append(f"the packages in {unread} were not read; name it with -r to use it instead")
        if python := re.search(r"(?m)^\s*- *python *==? *(3\.\d+)", conda):
            own.known_python = Need("python", unread, f"=={python[1]}.*")
    if not chosen:
        return [own]
    declared = Declared()
    read_file(ProjectFile.at(folder / chosen[0], folder, fetch), declared)
    return [replace(own, complete=True), declared]


def _lists_in(folder: Path, pattern: str) -> list[str]:
    below = (name for name in names_in(folder) if re.fullmatch(_LIST_FOLDERS, name.lower()))
    names = [*names_in(folder), *(f"{top}/{name}" for top in below for name in names_in(folder / top))]
    found = [name for name in names if re.fullmatch(pattern, name.lower()) and (folder / name).is_file()]
    return [
        name
        for name in found
        if not _FOR_DEVELOPERS.search(name.lower())
        and ("ya?ml" not in pattern or re.search(r"(?m)^(dependencies|channels) *:", text_of(folder / name)))
    ]


@dataclass(frozen=True)
class SourceTree:
    name: str | None
    version: str | None
    requires: tuple[str, ...]
    """As a wheel's Requires-Dist lines."""
    complete: bool
    """False when only running its code would list them all."""
    compiles: bool
    """Whether its build imports torch."""


def read_source_tree(folder: Path) -> SourceTree:
    """A checkout or an unpacked source distribution, as far as it can be read without running it."""
    from importlib.metadata import PathDistribution

    try:
        own = read_package(folder) if is_package(folder) else Declared(complete=False)
    except UsageError:
        own = Declared(complete=False)
    if (folder / "PKG-INFO").is_file():
        eggs = [PathDistribution(each) for each in (*folder.glob("*.egg-info"), *folder.glob("*/*.egg-info"))]
        made = PathDistribution(folder)
        requires = next(filter(None, (each.requires for each in (made, *eggs))), None)
        if requires or eggs or own.complete:
            name = normalise(made.metadata["Name"] or own.name or "")
            return SourceTree(name, made.version, tuple(requires or _lines(own)), True, own.compiles)
    return SourceTree(own.name, own.version, tuple(_lines(own)), own.complete, own.compiles)


def _lines(declared: Declared) -> list[str]:
    lists = {"": declared.needs, **{f'extra == "{name}"': needs for name, needs in declared.extras.items()}}
    return [
        replace(need, marker=both(need.marker, marker)).text
        for marker, needs in lists.items()
        for need in needs
        if need.name not in (None, "python") and need.kind != "folder" and not need.index
    ]
