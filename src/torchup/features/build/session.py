"""One call of ``build``: what it was given, and looking at everything that its recipe depends on."""

from __future__ import annotations

import copy
import hashlib
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from torchup.features.build import recipe_tables
from torchup.features.build.facts import Folders, Project, Python
from torchup.features.build.options import BuildOptions
from torchup.features.build.preflight import preflight
from torchup.features.build.recipe.recipe import Recipe, make_recipe
from torchup.features.build.recipe.situation import Situation
from torchup.features.build.recipe.submodules import lacking_submodules
from torchup.features.build.recipe.target import BuildTarget
from torchup.features.build.recipe.variables import is_secret, wheel_version
from torchup.features.build.result import SourceBuild, with_findings
from torchup.features.build.source.git import checkout_steps
from torchup.features.build.source.project import recognise
from torchup.features.build.source.survey import survey_tree
from torchup.features.build.steps import StepFailedError, run_step
from torchup.features.build.toolchain import conda
from torchup.features.build.toolchain.choice import choose_cuda, conda_gcc, conda_packages
from torchup.features.build.toolchain.tools import read_resources, read_tools
from torchup.machine.compatibility import driver_cuda
from torchup.memory.budget import host_budget
from torchup.system.config import Config
from torchup.system.errors import TorchupError
from torchup.system.files import names_in
from torchup.system.host import Host
from torchup.system.pip_settings import read_pip_settings
from torchup.system.progress import Progress
from torchup.system.step import Step
from torchup.system.uv import uv_program, uv_variables

_MIRROR = "pytorch-git"
_FETCHED = ".git/torchup-fetched"


@dataclass(frozen=True)
class BuildSession:
    source: Path | str
    """A tree or archive, or the number of a release."""
    project: Project
    target: BuildTarget
    python: Python
    options: BuildOptions
    folders: Folders
    output_dir: Path
    config: Config
    host: Host
    progress: Progress

    @cached_property
    def first_look(self) -> Situation:
        return self.look()

    def look(self, *, elsewhere: bool = False) -> Situation:
        """``elsewhere``: a container or a node will do the building."""
        will_compile = not elsewhere and self.options.toolchain != "conda"
        situation = replace(self._with_tools(self.options.variables, will_compile), handed_over=elsewhere)
        if self.options.toolchain == "conda":
            return self._with_conda(situation, self.chosen_cuda(), elsewhere)
        of_jetpack = next((driver_cuda(each) for each in self.target.machines if each.jetpack), None)
        if elsewhere or situation.needs_other_machine:
            return replace(situation, tools=conda.UNSEEN_TOOLS, tools_pending=True, expected_cuda=of_jetpack)
        return situation

    def chosen_cuda(self) -> str | None:
        return choose_cuda(self.project, self.target, self.python, self.options)

    def _with_tools(self, variables: Mapping[str, str], will_compile: bool = True) -> Situation:
        host = copy.copy(self.host)
        host.environ = self.host.child_environ(variables)
        kind, foreign = self.project.kind, self.target.arch != self.python.arch
        tools = read_tools(
            host,
            self.python,
            cuda=self.options.cuda,
            cross_arch=self.target.arch if foreign and kind == "cmake" else None,
            with_wheels=kind == "extension",
            try_nvcc=will_compile and bool(self.target.archs),
        )
        resources = read_resources(host, self.folders.root, host_budget(host, None).bytes or None)
        facts = (self.project, self.target, self.options, self.python, tools, resources, self.folders)
        can_fetch = self._pins is not None and self._may_fetch and bool(host.which("git"))
        return Situation(*facts, host.environ, supplied=self._supplied(), can_fetch_submodules=can_fetch)

    def _with_conda(self, situation: Situation, cuda: str | None, elsewhere: bool) -> Situation:
        gcc = conda_gcc(cuda, self.project, self.python)

        def expected(prefix: Path) -> Situation:
            folder = recipe_tables.target_row(self.target.name).cuda_folder
            tools = conda.expected_conda_tools(prefix, self.target.arch, gcc, cuda, folder)
            return replace(situation, tools=tools, conda=prefix, tools_pending=True)

        # The toolchain's folder is named after its packages, which do not depend on the folder.
        prefix = conda.conda_prefix(self.config, conda_packages(expected(Path())))
        if elsewhere or not conda.is_finished(prefix):
            return expected(prefix)
        variables = {**conda.toolchain_variables(prefix, self.target.arch), **self.options.variables}
        return replace(self._with_tools(variables), environ=situation.environ, conda=prefix)

    def recipe(self, situation: Situation) -> Recipe:
        return make_recipe(situation, uv_program(self.host))

    def fetch_steps(self, situation: Situation) -> tuple[Step, ...]:
        """For a release, or for the submodules that a source lacks. Empty once they are there."""
        if isinstance(self.source, str) and self.project.texts is None:
            tag, folder = f"refs/tags/v{self.source}", self.folders / "download"
            return checkout_steps(f"PyTorch {self.source}", folder, self._repository, tag)
        lacking = lacking_submodules(situation) if situation.can_fetch_submodules else ()
        if not (lacking and self._pins):
            return ()
        repository, revision, checkout = self._pins
        # Without .gitmodules the paths are only the usual ones, and git refuses one that it does not know.
        listed = self.project.text(".gitmodules")
        paths = [path for path in (*lacking, *self._fetched_submodules()) if listed]
        name, folder = f"the submodules' list for {self.project.name}", self.folders / "pinned"
        return checkout_steps(name, folder, repository, revision, submodules=paths, nearer_copy=checkout)

    @property
    def _repository(self) -> str:
        return self.config.mirrors.get(_MIRROR) or recipe_tables.repository()

    @property
    def _may_fetch(self) -> bool:
        return self.allows("pytorch") or (self.project.kind == "torch" and _MIRROR in self.config.mirrors)

    @cached_property
    def _pins(self) -> tuple[str, str, Path | None] | None:
        """The repository and revision that pin the source's submodules, and the checkout that holds it."""
        source, torch = self.source, self.project.kind == "torch"
        if not (isinstance(source, Path) and self.project.missing_submodules):
            return None
        if (source / ".git").exists():
            head, origin = (
                self.host.run(["git", "-C", source, *words]).stdout.strip()
                for words in (("rev-parse", "--verify", "--quiet", "HEAD"), ("config", "remote.origin.url"))
            )
            if head:
                return (self._repository if torch else origin or source.as_uri()), head, source
        return (self._repository, f"refs/tags/v{self.project.version}", None) if torch else None

    def _fetched_submodules(self) -> dict[str, Path]:
        pinned = self.folders / "pinned"
        if not self._pins or self.host.read_text(pinned / _FETCHED) != self._pins[1]:
            return {}
        return {path: pinned / path for path in self.project.missing_submodules if names_in(pinned / path)}

    def _supplied(self) -> dict[str, Path]:
        """The user's own outrank those that were fetched."""
        folder = self.options.third_party
        named = {name.lower(): Path(folder, name) for name in names_in(folder)} if folder else {}
        own = (
            (path, named.get(posixpath.basename(path).lower())) for path in self.project.missing_submodules
        )
        return {**self._fetched_submodules(), **{path: tree for path, tree in own if tree and names_in(tree)}}

    def check_can_fetch(self) -> None:
        if not (isinstance(self.source, str) and self.project.texts is None):
            return
        if not self._may_fetch:
            self.check_source("pytorch", "give a source folder or archive, or set TORCHUP_MIRROR_PYTORCH_GIT")
        if not self.host.which("git"):
            raise TorchupError("fetching a release needs git", "install it, or give a source archive")

    def allows(self, source: str) -> bool:
        return self.config.sources is None or source in self.config.sources

    def check_source(self, name: str, way_round: str) -> None:
        if not self.allows(name):
            raise TorchupError(
                f"{name} is not among the allowed sources", f"add it to TORCHUP_SOURCES, or {way_round}"
            )

    def fetched(self, situation: Situation) -> BuildSession:
        """With the release's own files read."""
        steps = self.fetch_steps(situation)
        if not steps:
            return self
        mark = self.folders / ("pinned" if self._pins else "download") / _FETCHED
        mark.unlink(missing_ok=True)
        self.run_with_network(steps)
        mark.write_text(self._pins[1] if self._pins else str(self.source))
        return self.reread()

    def reread(self) -> BuildSession:
        """An earlier run, or a login node, may have fetched the release."""
        download = self.folders / "download"
        if isinstance(self.source, Path) or self.host.read_text(download / _FETCHED) != self.source:
            return self
        project = recognise(survey_tree(download), f"PyTorch {self.source}")
        return replace(self, project=replace(project, version=self.project.version))

    def failed(self, planned: SourceBuild, failure: StepFailedError) -> SourceBuild:
        log = self.folders.log
        return with_findings(replace(planned, log=log), *failure.findings(log))

    def run_with_network(self, steps: Sequence[Step]) -> None:
        """The site's index settings may hold credentials, so they are in no step."""
        env = uv_variables(read_pip_settings(self.host), self.config)
        for step in steps:
            run_step(step, self.folders.log, self.host, self.progress, env=env)


def default_work_dir(
    config: Config, source: Path | str, name: str, target: BuildTarget, *variant: object
) -> Path:
    """The same build finds its folder again, and so resumes."""
    identity = repr((str(source), target.name, target.arch_list, *variant)).encode(errors="surrogateescape")
    label = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[:40]
    return config.cache_dir / "builds" / f"{label}-{hashlib.sha256(identity).hexdigest()[:10]}"


def describe(situation: Situation, recipe: Recipe, first_steps: Sequence[Step] = ()) -> SourceBuild:
    project = situation.project
    return SourceBuild(
        state="planned",
        kind=project.kind,
        name=project.name,
        version=wheel_version(situation),
        front_end=project.front_end,
        target=situation.target.name,
        archs=tuple(filter(None, situation.target.arch_list.split(";"))),
        cuda=situation.cuda,
        openmp=situation.openmp if situation.openmp in situation.traits else None,
        jobs=situation.jobs,
        work_dir=situation.folders.root,
        env={name: "****" if is_secret(name) else value for name, value in recipe.env.items()},
        edits=recipe.edits,
        files={str(situation.folders / "links" / name): text for name, text in recipe.linker_scripts.items()},
        steps=(*first_steps, *recipe.steps),
        findings=preflight(situation),
    )
