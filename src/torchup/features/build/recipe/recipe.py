"""A build's whole recipe: variables, edits, files and commands."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchup.features.build import recipe_tables
from torchup.features.build.recipe.edits import SourceEdit, edits_for, linker_scripts
from torchup.features.build.recipe.situation import Situation
from torchup.features.build.recipe.variables import build_variables, cross_toolkit, fill, placeholders
from torchup.system.errors import UsageError
from torchup.system.step import Step
from torchup.system.units import numbers

_BACKPORTS = ("argparse", "dataclasses", "enum34", "pathlib", "typing")
"""On PYTHONPATH, these would hide the standard library's modules."""
# These must be the environment's own: a second torch would give the extension the wrong ABI.
_NEVER_INSTALLED = ("torch", "torchvision", "torchaudio")


@dataclass(frozen=True)
class Recipe:
    env: Mapping[str, str]
    edits: tuple[SourceEdit, ...]
    linker_scripts: Mapping[str, str]
    """By name in the links folder."""
    prepare: tuple[Step, ...]
    configure: Step | None
    compile: Step | None

    @property
    def steps(self) -> tuple[Step, ...]:
        return (*self.prepare, *filter(None, (self.configure, self.compile)))


def make_recipe(situation: Situation, uv: str) -> Recipe:
    values = placeholders(situation)
    scripts = linker_scripts(situation)
    front_end = recipe_tables.front_end(situation.project.front_end)
    options = situation.options

    def step(description: str, words: Sequence[str]) -> Step:
        return Step(description, tuple(fill(word, values) or word for word in words))

    defines = [value for row in situation.rows("define") for value in row["values"]]
    configure = (
        step("Configure", [*(front_end.configure or ()), *defines]) if _configures(situation) else None
    )
    words = list(front_end.compile)
    if "setup.py" in words and re.search(r"use_ninja *= *False", situation.project.text("setup.py")):
        words.insert(words.index("setup.py"), "{side_by_side}")
    return Recipe(
        env=build_variables(situation, {**values, "links": values["links"] if scripts else None}),
        edits=edits_for(situation),
        linker_scripts=scripts,
        prepare=tuple(_preparations(situation, uv)),
        configure=configure,
        compile=None if options.configure_only else step("Compile", words),
    )


def _configures(situation: Situation) -> bool:
    """An extension has no such stage. For PyTorch it is a way to read the link line hours early."""
    options, kind = situation.options, situation.project.kind
    early = options.static_cuda or options.configure_only or options.draft
    return kind == "cmake" or (kind == "torch" and early)


def _preparations(situation: Situation, uv: str) -> Iterator[Step]:
    def install(description: str, *arguments: str) -> Step:
        return Step(description, (uv, "pip", "install", "--python", situation.python.path, *arguments))

    missing = list(_missing_requirements(situation))
    if missing:
        yield install(
            "Install the build requirements", "--target", str(situation.folders / "packages"), *missing
        )
    assembled = cross_toolkit(situation)
    if assembled and situation.cuda:
        suffix = "" if numbers(situation.cuda) >= (13,) else f"-cu{numbers(situation.cuda)[0]}"
        yield install(
            "Fetch the target's CUDA runtime",
            *("--python-platform", f"{situation.target.arch}-manylinux_2_28", "--no-deps"),
            *("--target", str(assembled / "runtime"), f"nvidia-cuda-runtime{suffix}=={situation.cuda}.*"),
        )


def _missing_requirements(situation: Situation) -> Iterator[str]:
    project, tools = situation.project, situation.tools
    of_release = recipe_tables.release_needs(project.version).requires if project.version else []
    wanted = [*(project.requires or of_release), *recipe_tables.front_end(project.front_end).requires]
    if project.kind == "extension":
        wanted += [*project.script.setup_requires, *recipe_tables.packages_behind(project.script.imports)]
    at_hand = dict(situation.python.packages)
    at_hand.update({"cmake": tools.cmake} if tools.cmake else {})
    names = {_parsed(text, project.name).name.lower() for text in wanted}
    bounds = (text for row in situation.rows("bound") for text in row["values"])
    wanted += [text for text in bounds if Requirement(text).name in names]
    for text in dict.fromkeys(wanted):
        requirement = _parsed(text, project.name)
        name = canonicalize_name(requirement.name)
        met = name in at_hand and requirement.specifier.contains(at_hand[name], prereleases=True)
        if not (
            met or name in (*_NEVER_INSTALLED, *_BACKPORTS) or (name == "ninja" and name in tools.programs)
        ):
            yield text


def _parsed(text: str, project: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise UsageError(f"{project} has a malformed build requirement: {text}", "correct it") from None
