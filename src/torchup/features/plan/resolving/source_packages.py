"""Packages that come as source: what they require and whether they compile against torch, read as text."""

from __future__ import annotations

import re
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import Requirement

from torchup.environment.installed import Installed
from torchup.environment.installers import Installers
from torchup.features.plan.constraints import marker_values
from torchup.features.plan.needs import Need, ProjectSettings, kind_of
from torchup.features.plan.project.readers import read_source_tree
from torchup.features.plan.resolving.lockfile import Locked, without_login
from torchup.features.plan.target import Target
from torchup.indexes.download import download
from torchup.indexes.http import Client, local_path
from torchup.judge.imports import Modules, foreign_names
from torchup.judge.store import Store
from torchup.system.errors import TorchupError
from torchup.system.files import text_of
from torchup.system.package_names import normalise
from torchup.system.secrets import redact
from torchup.system.step import Step

_READ_SUFFIXES = ("PKG-INFO", ".py", ".toml", ".cfg", ".txt", ".in", ".cu")
_READ_DEPTH, _READ_BYTES, _READ_FILES = 4, 500_000, 2000
_UNKNOWN_VERSION = "0"
WITH_PKG_RESOURCES = "setuptools<81"


class SourceFacts(NamedTuple):
    name: str | None
    version: str | None
    requires: tuple[str, ...]
    complete: bool
    compiles: bool
    entry: Mapping[str, Any]
    """Where it is, as a lock file says it."""
    uses_pkg_resources: bool = False
    is_hollow: bool = False
    """Its setup.py downloads the publisher's wheel, and the kernels that it names were left out."""
    imports: Sequence[str] = ()


@dataclass
class SourcePackages:
    tools: Installers
    client: Client
    store: Store
    target: Target
    may_build: bool
    """Whether uv may run the code of a source that cannot be read."""
    known: dict[tuple[str, str], Installed] = field(default_factory=dict)
    """The releases on an index whose requirements uv is to take from us."""
    notes: list[str] = field(default_factory=list)
    build_constraints: tuple[str, ...] = ()
    """For uv's isolated builds."""
    hollow: dict[tuple[str, str], float | None] = field(default_factory=dict)
    """Each with the time of its upload."""
    _named: dict[str, SourceFacts] = field(default_factory=dict)
    _inspected: dict[tuple[str, str], SourceFacts] = field(default_factory=dict)

    def expanded(self, needs: Iterable[Need]) -> list[Need]:
        """The needs, then those of the repositories and archives among them. A folder's are there already."""
        every = list(needs)
        for need in every:
            if need.kind in ("git", "archive") and self.stands_in(need):
                every += [each for each in self._needs_of(need) if each.text not in (x.text for x in every)]
        return [need for need in every if not need.is_source or self.stands_in(need) or self.may_build]

    def stands_in(self, need: Need) -> bool:
        """Whether uv is shown a stand-in for it, and not the thing itself."""
        facts = self._facts(need)
        return bool(facts.name) and (facts.complete or facts.compiles or not self.may_build)

    def stand_ins(self, needs: Iterable[Need]) -> list[Installed]:
        read = (self._facts(need) for need in needs if need.is_source and self.stands_in(need))
        return list(
            {
                each.name: Installed(each.name or "", each.version or _UNKNOWN_VERSION) for each in read
            }.values()
        )

    def inspect(self, package: Locked) -> bool:
        """Read a source release that uv chose. True when uv must be told what it requires."""
        key, place = (package.name, package.version or ""), package.entry["sdist"]
        if key in self._inspected:
            return False
        facts = self._release(place.get("url") or place["path"], place.get("hashes", {}).get("sha256"))
        self._inspected[key] = facts
        self.hollow.update({key: package.uploaded} if facts.is_hollow else {})
        self._note_build_needs(facts)
        # uv takes the rest of a release's own word, but not the CUDA that it names.
        is_news = key in self.known or (facts.compiles and any("cu1" in line for line in facts.requires))
        if is_news:
            self.known[key] = Installed(*key, facts.requires)
        if is_news and not facts.complete:
            self.notes.append(f"{' '.join(key)} states its requirements only in code, so some may be missing")
        return is_news

    def facts_of(self, package: Locked) -> SourceFacts | None:
        """Of a source release that has been inspected."""
        return self._inspected.get((package.name, package.version or ""))

    def presume(self, name: str, version: str) -> bool:
        """Let uv take a release that it would have to build as needing nothing, until it has been read."""
        is_new = (name, version) not in self.known
        self.known.setdefault((name, version), Installed(name, version))
        self._inspected.pop((name, version), None)
        return is_new

    def completed(self, package: Locked, settings: ProjectSettings) -> Locked:
        """With the source behind a stand-in, and with how it must be built."""
        facts = next((each for each in self._named.values() if each.name == package.name), None)
        if facts and not package.wheel and not package.entry:
            package = Locked(package.name, facts.version, entry=facts.entry, compiles=facts.compiles)
        compiles = (self.facts_of(package) or package).compiles
        return replace(
            package,
            compiles=bool(package.entry) and (compiles or package.name in settings.no_build_isolation),
        )

    def _needs_of(self, need: Need) -> Iterator[Need]:
        facts, values = self._facts(need), marker_values(self.target)
        for each in Installed("", "", facts.requires).requirements():
            if each.marker is None or any(
                each.marker.evaluate({**values, "extra": x}) for x in ("", *need.extras)
            ):
                yield _need(each, f"{facts.name}, from {need.origin}", need.relaxable)

    def _facts(self, need: Need) -> SourceFacts:
        if need.location not in self._named:
            facts = self._fetch(need)
            self._named[need.location] = facts = facts._replace(name=need.name or facts.name)
            self._note_build_needs(facts)
            if not (facts.name and facts.complete) and (facts.compiles or not self.may_build):
                place = redact(need.location)
                self.notes.append(f"{place} states its requirements only in code, so some may be missing")
        return self._named[need.location]

    def _note_build_needs(self, facts: SourceFacts) -> None:
        if facts.uses_pkg_resources and not facts.compiles:
            self.build_constraints = (WITH_PKG_RESOURCES,)

    def _fetch(self, need: Need) -> SourceFacts:
        place, _, fragment = need.location.partition("#")
        options = {name: values[0] for name, values in parse_qs(fragment).items()}
        inner = {"subdirectory": options["subdirectory"]} if "subdirectory" in options else {}
        if need.kind == "folder":
            folder = local_path(need.location) or Path(need.location)
            facts = _read(folder, {"directory": {"path": str(folder), "editable": need.editable}})
            return facts._replace(complete=need.complete, compiles=need.compiles or facts.compiles)
        if need.kind == "git":
            folder, entry = self._clone(place)
            return _read(_inside(folder, inner), {"vcs": {**entry, **inner}})
        folder, entry = self._unpack(place, options.get("sha256"))
        return _read(_inside(folder, inner), {"archive": {**entry, **inner}})

    def _release(self, url: str, sha256: str | None) -> SourceFacts:
        row = self.store.remember(
            sha256 and f"{sha256} source description with names",
            lambda: _read_release(self._unpack(url, sha256)[0]),
        )
        facts = SourceFacts(*row)
        return facts._replace(requires=tuple(facts.requires))

    def _clone(self, address: str) -> tuple[Path, dict[str, Any]]:
        if not address.startswith("git+"):
            raise TorchupError(
                f"{redact(address)} is not a git repository", "check it out, and name its folder"
            )
        parts = urlsplit(address.removeprefix("git+"))
        path, _, revision = parts.path.partition("@")
        url, folder = f"{parts.scheme}://{parts.netloc}{path}", tempfile.mkdtemp(dir=self.tools.scratch)

        def git(*words: str) -> Step:
            return Step(f"fetch {redact(url)}", ("git", "-C", folder, *words), {"GIT_TERMINAL_PROMPT": "0"})

        with self.tools.progress.task(f"Reading {redact(url)}"):
            self.tools.ask(git("init", "--quiet"))
            wanted = "FETCH_HEAD"
            if not self.tools.attempt(git("fetch", "--depth=1", "--", url, revision or "HEAD")).ok:
                # A shortened commit can be named only once the history is here.
                self.tools.ask(git("fetch", "--tags", "--", url, "+refs/heads/*:refs/remotes/origin/*"))
                wanted = revision or wanted
            commit = self.tools.ask(
                git("rev-parse", "--verify", "--end-of-options", f"{wanted}^{{commit}}")
            ).strip()
            self.tools.ask(git("checkout", "--quiet", commit))
        requested = {"requested-revision": revision} if revision else {}
        return Path(folder), {"type": "git", "url": url, "commit-id": commit, **requested}

    def _unpack(self, url: str, sha256: str | None) -> tuple[Path, dict[str, Any]]:
        """Only the small files near its top, which are all that describe it."""
        folder, local = Path(tempfile.mkdtemp(dir=self.tools.scratch)), local_path(url)
        name = unquote(urlsplit(url).path.rpartition("/")[2])
        archive = folder / "archive"
        with self.tools.progress.task(f"Reading {name}", in_bytes=True) as advance:
            digest = download(self.client, local.as_uri() if local else url, archive, sha256, advance)
        try:
            for _, (member, stream) in zip(range(_READ_FILES), _descriptions(archive)):
                (folder / "files" / member).parent.mkdir(parents=True, exist_ok=True)
                (folder / "files" / member).write_bytes(stream.read(_READ_BYTES))
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError) as error:
            raise TorchupError(f"{name} is not a readable archive ({error})", "fetch it again") from None
        tops = list((folder / "files").glob("*"))
        place = {"path": str(local)} if local else {"url": without_login(url)}
        top = tops[0] if len(tops) == 1 and tops[0].is_dir() else folder / "files"
        return top, {**place, "hashes": {"sha256": digest}}


def _descriptions(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    def is_wanted(name: str) -> bool:
        path = PurePosixPath(name)
        is_safe = not path.is_absolute() and ".." not in path.parts and "\\" not in name and ":" not in name
        return is_safe and len(path.parts) <= _READ_DEPTH and name.endswith(_READ_SUFFIXES)

    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as files:
            yield from ((name, files.open(name)) for name in files.namelist() if is_wanted(name))
        return
    with tarfile.open(archive) as members:
        for member in members:
            stream = members.extractfile(member) if member.isfile() and is_wanted(member.name) else None
            if stream:
                yield member.name, stream


def _inside(folder: Path, inner: Mapping[str, str]) -> Path:
    return folder.joinpath(
        *(part for part in PurePosixPath(inner.get("subdirectory", "")).parts if part not in ("..", "/"))
    )


def _read(folder: Path, entry: Mapping[str, Any]) -> SourceFacts:
    tree = read_source_tree(folder)
    complete = tree.complete and bool(tree.name)  # Files that do not even name it leave all to its backend.
    script = text_of(folder / "setup.py")
    is_old = bool(re.search(r"(?m)^\s*(import|from) .*pkg_resources", script))
    kernels = [
        name
        for name in re.findall(r"""["']([\w/.-]+\.cu)["']""", script)
        if name.count("/") < _READ_DEPTH - 1
    ]
    is_hollow = "releases/download" in script and bool(kernels) and not any(folder.rglob("*.cu"))
    facts = SourceFacts(tree.name, tree.version, tuple(tree.requires), complete, tree.compiles, entry)
    return facts._replace(uses_pkg_resources=is_old, is_hollow=is_hollow)


def _read_release(folder: Path) -> SourceFacts:
    facts, top = _read(folder, {}), folder / "src" if any(folder.glob("src/*/__init__.py")) else folder
    paths = {path.relative_to(top).as_posix() for path in top.rglob("*.py")}
    modules = Modules(paths, lambda path: text_of(top / path))
    return facts._replace(imports=foreign_names(modules, facts.name or ""))


def _need(requirement: Requirement, origin: str, relaxable: bool) -> Need:
    need = Need(
        normalise(requirement.name), origin, str(requirement.specifier), tuple(sorted(requirement.extras))
    )
    url = requirement.url
    return replace(need, kind=kind_of(url), location=url) if url else replace(need, relaxable=relaxable)
