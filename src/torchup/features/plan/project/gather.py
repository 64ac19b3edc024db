"""Everything that ``-r`` names, as one list for one platform."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName

from torchup.features.plan.needs import Need
from torchup.features.plan.project.declared import (
    MAX_FILE_BYTES,
    Declared,
    Fetch,
    ProjectFile,
    is_package,
    shown,
)
from torchup.features.plan.project.readers import read_file, read_folder, read_package
from torchup.system.errors import UsageError
from torchup.system.files import absolute, read_input, text_of
from torchup.system.package_names import normalise


@dataclass
class ProjectFiles:
    """The files, each read once, and the parts of them that were chosen."""

    roots: list[tuple[Declared, Sequence[str]]]
    """Each with its extras."""
    groups: Sequence[str]
    fetch: Fetch | None
    usual_python: Need | None = None
    """From .python-version."""
    _packages: dict[str, Declared] = field(default_factory=dict)

    def gather(self, markers: Mapping[str, str], more: Iterable[Need] = ()) -> Declared:
        """What applies on a platform. A folder among the needs, or in ``more``, brings its own."""
        whole, seen = Declared(), set()
        waiting: list[tuple[Declared, tuple[str, ...], bool]] = [(Declared(needs=list(more)), (), False)]
        waiting += [(root, tuple(extras), True) for root, extras in self.roots]
        for declared, extras, is_root in waiting:
            groups = [declared.groups.get(name, []) for name in self.groups if is_root]
            chosen = [
                *declared.needs,
                *_of_extras(declared, extras, markers),
                *(n for g in groups for n in g),
            ]
            for need in _applying(chosen, markers):
                if need.kind == "folder" and is_package(Path(need.location)):
                    own = self._package(need.location)
                    need = replace(
                        need, name=need.name or own.name, compiles=own.compiles, complete=own.complete
                    )
                    if (need.location, need.extras) not in seen:
                        seen.add((need.location, need.extras))
                        waiting.append((own, need.extras, False))
                if need.name != declared.name or need.kind != "index":
                    whole.needs.append(need)
            _add_settings(whole, declared, markers)
        return whole

    def _package(self, folder: str) -> Declared:
        if folder not in self._packages:
            self._packages[folder] = read_package(Path(folder), self.fetch)
        return self._packages[folder]


def read_project(
    places: Sequence[str], extras: Sequence[str], groups: Sequence[str], fetch: Fetch | None
) -> ProjectFiles:
    """Each place is a file, a folder, an address or "-", and may end in extras, as in ".[train]"."""
    project = ProjectFiles([], _split(groups), fetch)
    for given in places:
        ending = None if os.path.exists(given) else re.fullmatch(r"(.+)\[([\w.,\s-]+)\]", given)
        place, own = (ending[1], _split([ending[2]])) if ending else (given, [])
        roots = _read(place, fetch)
        _check_names("extra", own, [root.extras for root in roots])
        project.roots += [(root, [*own, *_split(extras)]) for root in roots]
        folder = absolute(place) if os.path.isdir(place) else absolute(place).parent
        if usual := re.search(r"(?m)^(?:cpython[-@])?(3\.\d+)", text_of(folder / ".python-version")):
            project.usual_python = Need("python", shown(folder / ".python-version"), f"=={usual[1]}.*")
    _check_names("extra", _split(extras), [root.extras for root, _ in project.roots])
    _check_names("group", project.groups, [root.groups for root, _ in project.roots])
    for root, chosen in project.roots:
        _check_conflicts(root, {"extra": chosen, "group": project.groups})
    return project


def _check_conflicts(root: Declared, chosen: Mapping[str, Sequence[str]]) -> None:
    for origin, rivals in root.conflicts:
        clash = [f"--{kind} {name}" for kind, name in rivals if name in chosen[kind]]
        if len(clash) > 1:
            raise UsageError(f"{origin}: {' and '.join(clash)} exclude each other", "choose one of them")


def _read(place: str, fetch: Fetch | None) -> list[Declared]:
    path, here, declared = absolute(place), Path.cwd(), Declared()
    if not place:
        raise UsageError("-r was given an empty name", "name a project's file or folder")
    if "://" in place:
        if fetch is None:
            raise UsageError(
                f"plan uses no network, so it cannot read {shown(place)}", "add --resolve, or save the file"
            )
        read_file(ProjectFile(place, fetch(place), here, fetch), declared)
    elif place == "-":
        read_file(ProjectFile(str(here / "<stdin>"), read_input("-", MAX_FILE_BYTES), here, fetch), declared)
    elif path.is_dir():
        return read_folder(path, fetch)
    elif path.name in ("pyproject.toml", "setup.py", "setup.cfg") and path.is_file():
        declared = read_package(path.parent, fetch)
        if not declared.lists_needs and not declared.extras and not declared.groups:
            return read_folder(path.parent, fetch)
    else:
        # pip takes relative paths from where it is run: the project's top, if the file lies below it.
        read_file(ProjectFile.at(path, here if here in path.parents else None, fetch), declared)
    return [declared]


def _split(names: Iterable[str]) -> list[str]:
    return [normalise(name) for text in names for name in text.replace(",", " ").split()]


def _check_names(kind: str, names: Iterable[str], tables: Iterable[Mapping[str, object]]) -> None:
    known = sorted({name for table in tables for name in table})
    for name in names:
        if name not in known:
            hint = (
                f"it has {', '.join(known)}" if known else f"-r must name a pyproject.toml that has {kind}s"
            )
            raise UsageError(f"the project has no {kind} named {name!r}", hint)


def _of_extras(declared: Declared, extras: Iterable[str], markers: Mapping[str, str]) -> list[Need]:
    """An extra may name others of its own package, as in all = ["thing[train,eval]"]."""
    found: list[Need] = []
    reached = list(dict.fromkeys(map(normalise, extras)))
    for name in reached:
        found += declared.extras.get(name, ())
        own = (need for need in _applying(found, markers) if need.name == declared.name)
        reached += {normalise(extra) for need in own for extra in need.extras} - set(reached)
    return found


def _applying(needs: Iterable[Need], markers: Mapping[str, str]) -> list[Need]:
    found = []
    for need in needs:
        try:
            if not need.marker or Marker(need.marker).evaluate(dict(markers)):
                found.append(replace(need, marker=""))
        except (UndefinedComparison, UndefinedEnvironmentName, ValueError, KeyError) as error:
            raise UsageError(
                f"{need.origin}: its marker cannot be evaluated: {error}", "correct that line"
            ) from None
    return found


def _add_settings(whole: Declared, declared: Declared, markers: Mapping[str, str]) -> None:
    whole.constraints += _applying(declared.constraints, markers)
    whole.overrides += _applying(declared.overrides, markers)
    whole.places += declared.places
    whole.channels.update(declared.channels)
    whole.notes += declared.notes
    if not declared.complete:
        whole.notes.append(
            f"{declared.name or 'a package of the project'} works out its dependencies in code, which is not "
            "run to plan, so some may be missing here"
        )
    for name, values in declared.options.items():
        whole.add_option(name, values)
