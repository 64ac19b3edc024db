"""Running the installers, and turning their failures into a cause and a fix."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from textwrap import dedent

from torchup.environment.transaction.claims import supervised
from torchup.system.conda import conda_certificates, conda_variables
from torchup.system.config import Config
from torchup.system.errors import TorchupError
from torchup.system.host import Host, Result
from torchup.system.package_names import normalise
from torchup.system.pip_settings import PipSettings
from torchup.system.progress import Progress
from torchup.system.secrets import redact
from torchup.system.step import Action, Step
from torchup.system.stream import run_shown
from torchup.system.uv import uv_program, uv_variables

_SHOWN_LINES = 12
_AGAIN = "run the same command again"
_HINTS = (
    (
        r"no space left|quota exceeded",
        f"free some space or set TORCHUP_CACHE_DIR to a larger disk, then {_AGAIN}",
    ),
    (
        r"hash mismatch|do not match the hashes",
        "a file differs from its recorded hash: fetch it again, or check the mirror",
    ),
    (r"certificate|unknownissuer", "name the site's certificate file: pip config set global.cert FILE"),
    (
        r"permission denied|read-only file system",
        "use an environment and a cache folder that you can write to",
    ),
    (
        r"failed to (download|fetch)|error sending request|timed out",
        f"check the network and pip's proxy, then {_AGAIN}",
    ),
    (
        r"no solution found",
        "change --with or --torch, or pip's constraints; packages beyond torch's own need the pypi source",
    ),
)
_FAILED_TO_BUILD = re.compile(r"Failed to (?:download and )?build\s+`([\w.-]+)(==[^`]+)?")
_BUILD_CHATTER = re.compile(
    r"(?ms)^[^\n]*\.py:\d+: \w*Warning[^\n]*(?:\s*!!$.*?^\s*!!$)?\s*[^\n]*"
    r"|^[^\w\n]*(?:running |copying |creating |writing |cause: (?:The b|Call)|std\w+\]|hint: )[^\n]*"
)
"""Python's warnings, setuptools' steps, and the frame that uv puts around them."""


class NotBuiltError(TorchupError):
    """A package that has no wheel did not compile."""

    def __init__(self, package: str, message: str, hint: str) -> None:
        super().__init__(message, hint)
        self.package = package


class MiscompiledError(NotBuiltError):
    """The compiler rejected a package's source beside this PyTorch's headers."""


@dataclass(frozen=True)
class Places:
    """Where packages may come from."""

    indexes: tuple[str, ...] = ()
    links: tuple[str, ...] = ()


@dataclass(frozen=True)
class Installers:
    host: Host
    config: Config
    settings: PipSettings
    progress: Progress
    scratch: Path
    """Private, and on the cache's disk. Programs run in it, so that no project's uv settings apply."""
    places: Places = Places()
    build_constraints: tuple[str, ...] = ()
    """On the tools with which uv builds source packages."""

    @property
    def uv(self) -> str:
        return uv_program(self.host)

    @property
    def index_flags(self) -> tuple[str, ...]:
        return () if self.places.indexes else ("--no-index",)

    def _variables(self, step: Step) -> Mapping[str, str | None]:
        ours = uv_variables(self.settings, self.config, self.places.indexes, self.places.links)
        conda = conda_certificates(self.host, self.settings, self.config)
        # pip has been given its files; a constraint could only refuse them, and ours would.
        pip = {
            "PIP_CONSTRAINT": None,
            "PIP_USER": "0",
            "PIP_TARGET": None,
            "PIP_PREFIX": None,
            "PYTHONPATH": None,
            "PYTHONPYCACHEPREFIX": None,
        }
        if self.build_constraints:
            (self.scratch / "builds.txt").write_text("\n".join(self.build_constraints))
            ours = {**ours, "UV_BUILD_CONSTRAINT": (self.scratch / "builds.txt").as_uri()}
        return {**ours, **conda, **conda_variables(self.config), **pip, **step.env}

    def action(self, step: Step) -> Action:
        return Action(partial(self.run, step), step)

    def command(self, description: str, *argv: str) -> Action:
        return self.action(Step(description, argv))

    def with_links(self, *links: str) -> Installers:
        return replace(self, places=replace(self.places, links=(*self.places.links, *links)))

    def attempt(self, step: Step) -> Result:
        return self.host.run(supervised(step.argv), env=self._variables(step), cwd=self.scratch)

    def ask(self, step: Step) -> str:
        """Run a step that changes nothing, and return its output."""
        result = self.attempt(step)
        if not result.ok:
            raise failure(step, result)
        return result.stdout

    def run(self, step: Step) -> None:
        title = step.description[0].upper() + step.description[1:]
        if self.progress.draws_bars and step.argv[:3] == (self.uv, "pip", "install"):
            self.progress.note(title)
            result = run_shown(self.host, supervised(step.argv), self._variables(step), self.scratch)
        else:
            with self.progress.task(title):
                result = self.attempt(step)
        if not result.ok:
            raise failure(step, result)


def failure(step: Step, result: Result) -> TorchupError:
    output = result.stderr.strip() or result.stdout
    if unbuilt := _FAILED_TO_BUILD.search(output):
        said = _quoted(_BUILD_CHATTER.sub("", output[unbuilt.end() :].partition("\n")[2]).splitlines())
        message = f"{unbuilt[1]}{unbuilt[2] or ''} has no wheel here, and its build failed:{said}"
        hint = _hint(said, "supply what its build asks for, or ask for a release that has a wheel")
        return NotBuiltError(normalise(unbuilt[1]), redact(message), hint)
    lines = output.splitlines()
    first_error = next(
        (n for n, line in enumerate(lines) if re.match(r"\W*(error|critical|\u00d7)", line, re.I)), 0
    )
    said = _quoted(lines[first_error:])
    message = f"could not {step.description}{':' if said else '; the reason is above'}{said}"
    return TorchupError(redact(message), _hint(said, f"mend that, then {_AGAIN}"))


def _quoted(lines: list[str]) -> str:
    last = [line for line in lines if line.strip()][-_SHOWN_LINES:]
    return "".join(f"\n    {line}" for line in dedent("\n".join(last)).splitlines())


def _hint(said: str, otherwise: str) -> str:
    return next((hint for pattern, hint in _HINTS if re.search(pattern, said, re.I)), otherwise)
