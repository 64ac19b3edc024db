"""What a project means for a request: its Python, its limits on PyTorch, and its other packages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from packaging.specifiers import SpecifierSet

from torchup.catalogue.build import Build
from torchup.catalogue.companions import python_range
from torchup.features.plan.choose import best, with_known_gaps
from torchup.features.plan.constraints import marker_values
from torchup.features.plan.fit import breaks, version_in
from torchup.features.plan.needs import Change, Need, ProjectSettings
from torchup.features.plan.pins import why_not
from torchup.features.plan.project.declared import Declared
from torchup.features.plan.project.gather import ProjectFiles
from torchup.features.plan.project.places import with_usable_places
from torchup.features.plan.project.torch_lines import take_torch_lines
from torchup.features.plan.result import WayForward
from torchup.features.plan.target import NoTargetError, Target
from torchup.features.plan.wanted import Wanted
from torchup.system.units import numbers

_OLDEST_PYTHON = "3.6"
_LAST_PATCH = 30
_SWITCHES = ("no_index", "prereleases")


@dataclass(frozen=True)
class Asked:
    """A request before the project has had its say."""

    project: ProjectFiles
    target: Target
    wanted: Wanted
    builds: Sequence[Build]
    python_from: str | None
    """--python, or the environment that has it; None when the project may choose."""


def with_project(asked: Asked) -> tuple[Target, Wanted]:
    """Raises ``NoTargetError`` for a line that cannot hold on the target."""
    lines = [need for need in _gather(asked, asked.target).needs if need.name == "python"]
    python = asked.target.python if asked.python_from else _python_for(asked, lines)
    target, wanted = _on(asked, replace(asked.target, python=python))
    wanted = replace(wanted, project_pythons=tuple(need.versions for need in lines))
    series, notes = target.python_series, list(target.assumptions)
    if lines and not asked.python_from and not wanted.preferred_folders and not wanted.relax:
        _check_python(asked, lines, target, wanted)
    if python != asked.target.python:
        naming = [*lines, *filter(None, [asked.project.usual_python])]
        excluding = (need for need in naming if not _allows(need, asked.target.python_series))
        origin = next(filter(None, (*excluding, _known_python(asked)))).origin
        notes = [note for note in notes if "--python" not in note]
        notes += [f"planning for Python {series}, as {origin} asks (see --python)"] * all(
            _allows(n, series) for n in lines
        )
    for need in (need for need in lines if not _allows(need, series)):
        why = (
            f"{asked.python_from} has Python {series}"
            if asked.python_from
            else "no PyTorch for such a Python runs here"
        )
        if asked.python_from == "--python":
            notes.append(f"{need.origin} asks for Python {need.versions}, and --python overrules it")
        elif wanted.relax:
            wanted = replace(
                wanted, changes=(*wanted.changes, Change("python", need.versions, series, why, need.origin))
            )
        else:
            raise NoTargetError(
                f"{need.origin} asks for Python {need.versions}, and {why}",
                WayForward("other-python", "make a new environment", "torchup install --env NEW-FOLDER"),
                WayForward("relax", "use this Python all the same", "torchup install --relax"),
            )
    return replace(target, assumptions=tuple(notes)), _with_sibling_companions(asked.builds, target, wanted)


def may_use(asked: Asked, python: str) -> bool:
    """Whether the project allows this Python, and a PyTorch runs on it."""
    lines = [need for need in _gather(asked, asked.target).needs if need.name == "python"]
    naming = (*lines, *filter(None, [asked.project.usual_python]))
    return all(_allows(need, python) for need in naming) and _runs_on(asked, python, asked.wanted.relax)


def _check_python(asked: Asked, lines: Sequence[Need], target: Target, wanted: Wanted) -> None:
    """On a GPU that is newer than the project's Python, no other torch would help, but --relax does."""
    if _runs_on(asked, target.python, relax=True):
        return
    python = _python_for(replace(asked, wanted=replace(asked.wanted, relax=True)), lines)
    if not _runs_on(asked, python, relax=True):
        return
    pins = ", ".join(str(limit) for limit in wanted.limits if limit.from_project)
    summary = f"no PyTorch for Python {target.python_series} ({lines[0].origin}) runs here"
    if pins:
        summary = f"{pins} cannot run here: {why_not(asked.builds, target, wanted)}; {summary}"
    moving = f"move the project's pins as little as possible, to Python {python}"
    raise NoTargetError(summary, WayForward("relax", moving, "torchup install --relax"))


def _known_python(asked: Asked) -> Need | None:
    return next((root.known_python for root, _ in asked.project.roots if root.known_python), None)


def _with_sibling_companions(builds: Sequence[Build], target: Target, wanted: Wanted) -> Wanted:
    """A companion may be pinned to a release that the catalogue pairs with no torch, such as a withdrawn one.

    If it is of the same series as the pinned torch's own, the resolver is left to fetch it and judge it.
    """
    pins = [limit for limit in wanted.limits if limit.from_project and limit.package in wanted.required]
    unpaired = [
        pin for pin in pins if all(breaks(each, pin) for each in builds if version_in(each, pin.package))
    ]
    names = {pin.package for pin in unpaired}
    rest = replace(
        wanted,
        limits=tuple(limit for limit in wanted.limits if limit not in unpaired),
        required=tuple(name for name in wanted.required if name not in names),
        optional=tuple(name for name in wanted.optional if name not in names),
    )
    build = best(builds, target, replace(rest, relax=False)) if unpaired else None
    if build is None or any(
        numbers(str(pin.versions).lstrip("="))[:2] != numbers(build.companions.get(pin.package, ""))[:2]
        for pin in unpaired
    ):
        return wanted
    needs = (Need(pin.package, pin.origin, str(pin.versions), relaxable=pin.relaxable) for pin in unpaired)
    return replace(rest, needs=(*needs, *rest.needs))


def _allows(need: Need, series: str) -> bool:
    """Patch releases are not chosen, so any of them will do."""
    versions = SpecifierSet(need.versions)
    return any(f"{series.rstrip('t')}.{patch}" in versions for patch in range(_LAST_PATCH))


def _python_for(asked: Asked, lines: Sequence[Need]) -> str:
    """The usual one if the project allows it. Otherwise the nearest that it allows and its pins run on."""
    usual, current = asked.project.usual_python, asked.target.python_series
    newest = max((python for build in asked.builds for python in build.pythons), key=numbers, default=current)
    known = sorted(
        python_range(_OLDEST_PYTHON, newest), key=lambda each: abs(numbers(each)[1] - numbers(current)[1])
    )
    allowed = [
        each for each in dict.fromkeys((current, *known)) if all(_allows(need, each) for need in lines)
    ]
    liked = [each for each in allowed if usual and _allows(usual, each)]
    if current in (liked or allowed):
        proven = _known_python(asked)
        spare = [each for each in allowed if proven and _allows(proven, each)]
        if not spare or _runs_on(asked, current, False):
            return asked.target.python
        return next((each for each in spare if _runs_on(asked, each, False)), asked.target.python)
    if not allowed:
        asks = " and ".join(f"{need.versions} ({need.origin})" for need in lines)
        raise NoTargetError(
            f"PyTorch has no build for a Python that is {asks}",
            WayForward("other-python", "name the Python yourself", f"torchup install --python {current}"),
        )
    others = sorted(known, key=lambda each: abs(numbers(each)[1] - numbers(allowed[0])[1]))
    trials = [(each, False) for each in (*liked, *allowed)]
    trials += [(each, True) for each in (*liked, *allowed, *others)] if asked.wanted.relax else []
    python = next((each for each, relax in trials if _runs_on(asked, each, relax)), (liked or allowed)[0])
    return asked.target.python if python == current else python


def _runs_on(asked: Asked, python: str, relax: bool) -> bool:
    with suppress(NoTargetError):
        trial = replace(asked, wanted=replace(asked.wanted, relax=relax))
        target, wanted = _on(trial, replace(asked.target, python=python))
        return best(with_known_gaps(asked.builds, target, wanted), target, wanted) is not None
    return False


def _gather(asked: Asked, target: Target) -> Declared:
    return asked.project.gather(marker_values(target), asked.wanted.needs)


def _on(asked: Asked, target: Target) -> tuple[Target, Wanted]:
    declared, relax = _gather(asked, target), asked.wanted.relax
    needs = [need for need in declared.needs if need.name != "python"]
    declared.needs, changes = with_usable_places(needs, target, relax)
    wanted = take_torch_lines(declared, target, asked.wanted)
    # A package that comes from a place of its own is not looked for on an index as well.
    placed = {need.name for need in declared.needs if need.location}
    indexes = {need.name: need.index for need in declared.needs if need.index}
    kept = (need for need in declared.needs if need.location or (need.name not in placed and not need.index))
    once = {need.text: replace(need, index=indexes.get(need.name)) for need in reversed(list(kept))}
    wanted = replace(
        wanted,
        needs=_marked(reversed(once.values()), relax),
        settings=_settings(declared, relax),
        changes=tuple(changes),
    )
    return replace(target, assumptions=tuple(dict.fromkeys((*target.assumptions, *declared.notes)))), wanted


def _marked(needs: Iterable[Need], relax: bool) -> tuple[Need, ...]:
    return tuple(replace(need, relaxable=relax and need.origin != "--with") for need in needs)


def _settings(declared: Declared, relax: bool) -> ProjectSettings:
    def urls(role: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(place.url for place in declared.places if place.role == role))

    options: dict[str, Any] = {
        name: name in _SWITCHES or tuple(values) for name, values in declared.options.items()
    }
    return ProjectSettings(
        constraints=_marked((need for need in declared.constraints if need.kind == "index"), relax),
        overrides=_marked(declared.overrides, False),
        index=next((url for url in reversed(urls("index")) if not _is_pypi(url)), None),
        extra_indexes=tuple(url for url in urls("extra") if not _is_pypi(url)),
        links=urls("links"),
        **options,
    )


def _is_pypi(url: str) -> bool:
    """Naming PyPI itself must not take a site's mirror of it away."""
    from torchup.indexes.listing import default_index

    return url.rstrip("/").replace(".python.", ".") == default_index().rstrip("/")
