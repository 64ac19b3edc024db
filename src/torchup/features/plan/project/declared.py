"""What every reader is given, and what it fills in."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Callable
from urllib.parse import parse_qs, unquote, urljoin, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion

from torchup.features.plan.needs import Need, kind_of
from torchup.indexes.http import local_path
from torchup.system.errors import UsageError
from torchup.system.files import read_input
from torchup.system.package_names import normalise
from torchup.system.secrets import redact

MAX_FILE_BYTES = 2_000_000
MAX_DEPTH = 16
PACKAGE_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_NAMED_PLACE = re.compile(r"(?P<name>[\w.-]+) ?(?:\[(?P<extras>[^\]]*)\])? ?@ ?(?P<place>.+)")
_EXTRAS_AT_END = re.compile(r"(.*?)(?:\[([\w., -]*)\])?")
_EXAMPLE = "write it like numpy, 'transformers>=4.40', ./a/folder or 'name @ URL'"


@dataclass(frozen=True)
class NamedIndex:
    """An index or a page of links that a project names."""

    role: str
    """index (the main one), extra or links."""
    url: str
    origin: str


@dataclass
class Declared:
    """What one file says, with the files that it includes. Markers are not evaluated yet.

    Python and CUDA are needs here too, named "python" and "pytorch-cuda".
    """

    needs: list[Need] = field(default_factory=list)
    extras: dict[str, list[Need]] = field(default_factory=dict)
    groups: dict[str, list[Need]] = field(default_factory=dict)
    conflicts: list[tuple[str, list[tuple[str, str]]]] = field(default_factory=list)
    """Each an origin, and the extras and groups that exclude one another there, like ("extra", "cpu")."""
    constraints: list[Need] = field(default_factory=list)
    overrides: list[Need] = field(default_factory=list)
    places: list[NamedIndex] = field(default_factory=list)
    channels: dict[str, str] = field(default_factory=dict)
    """The kinds of PyTorch build that it prefers, like "cu118", each with its origin."""
    options: dict[str, list[str]] = field(default_factory=dict)
    """Under the names of ``ProjectSettings``' fields; a switch is on when it is there."""
    notes: list[str] = field(default_factory=list)
    name: str | None = None
    version: str | None = None
    lists_needs: bool = False
    """Whether it has a list of dependencies at all, even an empty one."""
    complete: bool = True
    compiles: bool = False
    known_python: Need | None = None
    """Those to fall back on when the pins do not run on the usual one."""

    def add_option(self, name: str, values: Iterable[str] = ()) -> None:
        self.options.setdefault(name, []).extend(values)


Fetch = Callable[[str], str]


@dataclass(frozen=True)
class ProjectFile:
    place: str
    """An absolute path, or an address."""
    text: str
    base: Path
    """Where its relative paths are tried first."""
    fetch: Fetch | None = None
    """Reads an address; None when there is to be no network."""
    included_by: tuple[str, ...] = ()

    @classmethod
    def at(cls, path: Path, base: Path | None = None, fetch: Fetch | None = None) -> ProjectFile:
        return cls(str(path), read_input(path, MAX_FILE_BYTES), base or path.parent, fetch)

    @property
    def folder(self) -> Path:
        return self.base if "://" in self.place else Path(self.place).parent

    def origin(self, line: int | None) -> str:
        return f"{shown(self.place)}:{line}" if line else shown(self.place)

    def error(self, line: int | None, cause: str, hint: str = "correct that line") -> UsageError:
        return UsageError(redact(f"{self.origin(line)}: {cause}"), hint)

    def included(self, name: str, line: int | None) -> ProjectFile | None:
        """None for an address that may not be fetched."""
        self.check_address(name, line)
        path = None if "://" in self.place else local_path(name)
        place = urljoin(self.place, name) if path is None else os.path.abspath(self.folder / path)
        chain = (*self.included_by, self.place)
        if place in chain:
            raise self.error(line, f"{name} includes itself", "remove one of the -r or -c lines")
        if len(chain) >= MAX_DEPTH:
            raise self.error(line, f"files are included more than {MAX_DEPTH} deep", "join some of them")
        if path is None:
            return (
                replace(self, place=place, text=self.fetch(place), included_by=chain) if self.fetch else None
            )
        try:
            return replace(self, place=place, text=read_input(place, MAX_FILE_BYTES), included_by=chain)
        except UsageError as error:
            raise self.error(line, error.message, error.hint) from None

    def need(self, text: str, line: int | None, *, editable: bool = False) -> Need:
        """From a requirement, a path or an address, with or without a name, extras and a marker."""
        text = " ".join(text.split())
        # An address may hold a semicolon of its own.
        body, *marker = re.split(
            r" ;|; |;(?=\w+ ?[=!<>~]|\w+ (?:not )?in )" if "://" in text else ";", text, maxsplit=1
        )
        body, named = body.strip(), _NAMED_PLACE.fullmatch(body.strip())
        try:
            if named:
                need = self.located(named["place"], line, named["name"], _names(named["extras"]))
            elif editable or re.match(r"[.~/]|[\w+]+:[/\\]|[\w.-]+[/\\]", body) or kind_of(body) != "folder":
                need = self.located(body, line)
            else:
                wanted = Requirement(body)
                name, extras = normalise(wanted.name), tuple(sorted(wanted.extras))
                need = Need(name, self.origin(line), str(wanted.specifier), extras)
            condition = str(Marker(marker[0])) if marker and marker[0].strip() else ""
        except (ValueError, RecursionError) as error:
            raise self.error(
                line, f"{text[:120]!r} is not a requirement: {_cause(body, error)}", _EXAMPLE
            ) from None
        return replace(need, editable=editable and need.kind == "folder", marker=condition)

    def located(
        self, place: str, line: int | None, name: str | None = None, extras: tuple[str, ...] = ()
    ) -> Need:
        place, own_extras = _without_extras(place)
        self.check_address(place, line)
        egg, egg_extras = _without_extras(parse_qs(place.partition("#")[2]).get("egg", [""])[0])
        kind, versions = kind_of(place), ""
        path = None if kind == "git" else local_path(place.partition("#egg=")[0])
        if kind == "wheel":
            try:
                name, version, _, _ = parse_wheel_filename(file_name(place))
            except (InvalidWheelFilename, InvalidVersion) as error:
                raise self.error(
                    line, str(error), "a wheel must keep the name that it was built with"
                ) from None
            versions = f"=={version}"
        name = name or re.split(r"[=<>]", egg)[0]
        return Need(
            normalise(name) if name else None,
            self.origin(line),
            versions,
            (*extras, *own_extras, *egg_extras),
            kind,
            place if path is None else self.path_to(path),
        )

    def path_to(self, path: Path) -> str:
        """Such a file is written to be run from its repository's top, which may be none of the three."""
        path = Path(os.path.expanduser(str(path).replace("\\", "/")))
        tried = [os.path.abspath(folder / path) for folder in (self.base, self.folder, self.folder.parent)]
        return max(tried, key=lambda each: (is_package(Path(each)), os.path.exists(each)))

    def place_at(self, role: str, url: str, line: int | None) -> NamedIndex:
        is_address = "://" in url or url.startswith("file:")
        self.check_address(url, line)
        return NamedIndex(role, url if is_address else self.path_to(Path(url)), self.origin(line))

    def check_address(self, url: str, line: int | None) -> None:
        try:
            urlsplit(url)
        except ValueError:
            raise self.error(line, f"{url[:120]!r} is not an address") from None


def is_package(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in PACKAGE_FILES)


def file_name(place: str) -> str:
    return unquote(urlsplit(place).path).rpartition("/")[2]


def shown(place: str | Path) -> str:
    """As short as it can be while an editor or a shell here still finds it."""
    return redact(str(place).removeprefix(os.getcwd().rstrip(os.sep) + os.sep))


def both(*markers: str) -> str:
    given = [marker for marker in markers if marker]
    return " and ".join(f"({marker})" for marker in given) if len(given) > 1 else "".join(given)


def _names(text: str | None) -> tuple[str, ...]:
    return tuple(re.findall(r"[\w.-]+", text or ""))


def _without_extras(text: str) -> tuple[str, tuple[str, ...]]:
    match = _EXTRAS_AT_END.fullmatch(text)
    assert match is not None
    return match[1], _names(match[2])


def _cause(text: str, error: BaseException) -> str:
    if not isinstance(error, InvalidRequirement):
        return str(error).partition("\n")[0] if isinstance(error, ValueError) else "it is nested too deeply"
    if re.match(r"[\w.-]+ ?=[^=]", text):
        return "a pin needs ==, not ="
    if re.match(r"(python[\d.]* -m |uv )?(pip3?|conda) install ", text):
        return "it is a command; keep only the packages, one on each line"
    if text.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        return "it is left over from a merge conflict"
    return str(error).partition("\n")[0]
