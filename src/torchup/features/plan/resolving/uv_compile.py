"""Resolving everything around torch with uv.

The resolver is never shown a real torch. It gets a stand-in wheel with the chosen one's version and
requirements, so no index, mirror or dependency can talk it into another. Left free, a resolver lowers
torch to suit an old torchvision: on aarch64, the cu124 index gives a CPU-only 2.0.1 that way.
"""

from __future__ import annotations

import re
import tempfile
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

import tomli_w

from torchup.environment.installed import Installed
from torchup.environment.installers import Installers, Places, failure
from torchup.features.plan.resolving.lockfile import Locked, lock_text, read_lock, without_login
from torchup.features.plan.target import Target
from torchup.indexes.http import local_path
from torchup.system.errors import TorchupError
from torchup.system.step import Step

_BUILD_TOOLS = (
    *("setuptools", "hatchling", "flit-core", "poetry-core", "pdm-backend", "maturin", "uv-build"),
    *("scikit-build-core", "meson-python", "torch"),
)
_NO_PYTHON_STARTS = {"PYTHONHASHSEED": "no builds"}
"""uv asks an interpreter about itself with -I, which ignores this. A build does not, and dies of it."""
_REQUEST = "torchup-request"
_CAUSE_CHARACTERS = 300


@dataclass(frozen=True)
class Resolvable:
    target: Target
    interpreter_flags: tuple[str, ...]
    requirements: tuple[str, ...] = ()
    fixed: tuple[Installed, ...] = ()
    """Packages that are settled already. Only their requirements are resolved."""
    present: tuple[Installed, ...] = ()
    """Packages to leave at their versions unless something needs another."""
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    lowest: tuple[str, ...] = ()
    """Further requirements, which get the oldest version that will do."""
    known: tuple[Installed, ...] = ()
    """What source releases require, in place of what uv would read or build."""
    flags: tuple[str, ...] = ()
    may_build: bool = False
    """Whether uv may run a package's code to learn its requirements."""
    build_constraints: tuple[str, ...] = ()


class UnsatisfiableError(TorchupError):
    """No versions meet the requirements."""

    def __init__(self, error: TorchupError, said: str) -> None:
        super().__init__(error.message, error.hint)
        self.said = " ".join(said.split())

    @property
    def cause(self) -> str:
        """The start of uv's account, which is where the facts are."""
        reasoning = re.sub(r"^.*?Because ", "", self.said).replace(f"{_REQUEST}==0 depends on", "you require")
        reasoning = re.sub(r"^there is no version of torch==\S+ and ", "", reasoning)  # It saw only ours.
        return re.split(r",? we can conclude| hint:", reasoning)[0][:_CAUSE_CHARACTERS]

    def lacks(self, name: str) -> bool:
        """Whether the indexes have no release of it that would do."""
        named = re.escape(name)
        signs = rf"{named} was not found|no versions? of {named}\b|only {named}[<>=]\S* is"
        signs += rf"|{named}\S* ha(s|ve) no \w* ?wheels"
        return re.search(signs, self.said) is not None

    def mentions(self, name: str) -> bool:
        return re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", self.said) is not None


class UnreadSourceError(TorchupError):
    """uv would have to build this release to learn its requirements."""

    def __init__(self, error: TorchupError, name: str, version: str) -> None:
        super().__init__(error.message, error.hint)
        self.name, self.version = name, version


def resolve(tools: Installers, problem: Resolvable) -> list[Locked]:
    """Every package needed. A fixed one, or a present one that stays, may come back without a file."""
    folder = Path(tempfile.mkdtemp(dir=tools.scratch)).resolve()
    argv = (tools.uv, "pip", "compile", "--quiet", "--directory", str(folder), *_inputs(folder, problem))
    argv += (*problem.flags, *problem.interpreter_flags, *tools.index_flags)
    step = Step("resolve the dependencies", argv, {} if problem.may_build else _NO_PYTHON_STARTS)
    present = [_stand_in(folder / "present", each) for each in problem.present]
    result = tools.with_links(*([(folder / "present").as_uri()] if present else [])).attempt(step)
    if not result.ok:
        raise _refusal(failure(step, result), result.stderr)
    packages = read_lock(folder / "pylock.toml", problem.target)
    return [_real(each, folder, tools.places) for each in packages if each.name != _REQUEST]


def _inputs(folder: Path, problem: Resolvable) -> list[str]:
    """Write uv's files, and return the arguments that name them."""
    direct, fixed, lowest = list(problem.requirements), list(problem.fixed), bool(problem.lowest)
    if lowest:
        # uv takes the oldest of every direct requirement or of none, so the other ranges become indirect.
        ranges = [line for line in direct if not re.search(r"[@/]|==(?!.*\*)", line)]
        fixed.append(Installed(_REQUEST, "0", tuple(ranges)))
        direct = [*(line for line in direct if line not in ranges), *problem.lowest]
    stand_ins = [f"{each.name} @ {_stand_in(folder / 'fixed', each).as_uri()}" for each in fixed]
    known = [{"name": each.name, "version": each.version, **_metadata(each)} for each in problem.known]
    _write(folder / "wanted.txt", [*stand_ins, *direct])
    _write(folder / "constraints.txt", problem.constraints)
    _write(folder / "overrides.txt", problem.overrides)
    no_builds = (f"{name}<0" for name in _BUILD_TOOLS)
    _write(folder / "builds.txt", problem.build_constraints if problem.may_build else no_builds)
    _write(folder / "uv.toml", [tomli_w.dumps({"dependency-metadata": known})] if known else [])
    # uv keeps the versions that it finds in its output file.
    _write(folder / "pylock.toml", [lock_text(Locked(each.name, each.version) for each in problem.present)])
    return [
        *("wanted.txt", "--constraints", "constraints.txt", "--overrides", "overrides.txt"),
        *("--build-constraints", "builds.txt", "--output-file", "pylock.toml"),
        *(("--resolution", "lowest-direct") if lowest else ()),
    ]


def _metadata(package: Installed) -> dict[str, list[str]]:
    return {
        "requires-dist": [str(each) for each in package.requirements()],
        "provides-extra": _extras(package),
    }


def _extras(package: Installed) -> list[str]:
    return sorted(set(re.findall(r"""extra *== *['"]([\w.-]+)""", " ".join(package.requires))))


def _refusal(error: TorchupError, said: str) -> TorchupError:
    unread = re.search(r"Failed to (?:download and )?build\s+`([\w.-]+)==([^`\s]+)`", said)
    if unread and not re.search(r"(?i)failed to (fetch|extract)|hash mismatch", said):
        return UnreadSourceError(error, unread[1], unread[2])
    unsatisfiable = "No solution found when resolving dependencies" in said and not unread
    return UnsatisfiableError(error, said) if unsatisfiable else error


def _write(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def _stand_in(folder: Path, package: Installed) -> Path:
    stem = f"{package.name.replace('-', '_')}-{package.version}"
    lines = ["Metadata-Version: 2.1", f"Name: {package.name}", f"Version: {package.version}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in package.requirements()]
    lines += [f"Provides-Extra: {extra}" for extra in _extras(package)]
    folder.mkdir(exist_ok=True)
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
        wheel.writestr(
            f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path


def _real(package: Locked, folder: Path, places: Places) -> Locked:
    if package.wheel is None:
        return package
    path = local_path(package.wheel.url)
    if path is not None:
        return Locked(package.name, package.version) if folder in path.resolve().parents else package
    # The lock file does not name a wheel's index, and without one uv would never find it in its cache.
    server = urlsplit(without_login(package.wheel.url)).netloc
    remote = [place for place in (*places.indexes, *places.links) if local_path(place) is None]
    index = max(remote, key=lambda place: urlsplit(without_login(place)).netloc == server, default=None)
    return replace(package, wheel=replace(package.wheel, index=index))
