"""What the user asked for, checked and in one value."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from torchup.catalogue.build import COMPANIONS, SOURCES
from torchup.catalogue.companions import pyg_extensions
from torchup.features.plan.needs import Change, Need, ProjectSettings, kind_of
from torchup.system.errors import UsageError
from torchup.system.package_names import normalise

if TYPE_CHECKING:
    from packaging.requirements import Requirement

TOOLKIT_NAMES = ("cuda-toolkit", "cudatoolkit", "cuda-nvcc", "nvcc", "toolkit")


@dataclass(frozen=True)
class Limit:
    """A range of versions for one package, and who set it."""

    package: str
    """torch, a companion, one of PyG's extensions, or "cuda" for the build's CUDA release."""
    versions: SpecifierSet
    origin: str
    from_pip: bool = False
    from_project: bool = False
    relaxable: bool = False

    @property
    def public(self) -> Limit:
        """The same without a local version, such as +cu118."""
        return replace(self, versions=SpecifierSet(re.sub(r"\+[^,]*", "", str(self.versions))))

    def __str__(self) -> str:
        return f"{self.package}{self.versions} ({self.origin})"


@dataclass(frozen=True)
class Wanted:
    limits: tuple[Limit, ...] = ()
    required: tuple[str, ...] = ()
    """Packages compiled against torch that must come with it."""
    optional: tuple[str, ...] = COMPANIONS
    """Those that come with it where they exist."""
    needs: tuple[Need, ...] = ()
    """Further requirements, for the installer to resolve."""
    toolkit: bool = False
    cpu: bool = False
    nightly: bool = False
    sources: tuple[str, ...] = SOURCES
    preferred_folders: tuple[str, ...] = ()
    """Wheel folders that the user or the site named: a build from them beats a newer one from elsewhere."""
    mirrors: Mapping[str, str] = field(default_factory=dict)
    settings: ProjectSettings = field(default_factory=ProjectSettings)
    project_channels: Mapping[str, str] = field(default_factory=dict)
    """PyTorch's channels that a project's indexes name, like "cu118", each with its line. A preference."""
    project_pythons: tuple[str, ...] = ()
    """The ranges of Python that a project asks for."""
    relax: bool = False
    changes: tuple[Change, ...] = ()
    """What ``relax`` had to move before any build could be chosen."""
    as_written: tuple[str, ...] = ()
    """``others`` as they were asked for, once a failed build has changed the needs."""

    @property
    def others(self) -> tuple[str, ...]:
        return tuple(need.text for need in self.needs)

    @property
    def numpy2(self) -> str | None:
        """Who asks for NumPy 2 or later, if anyone does."""
        asking = (need for need in self.needs if need.name == "numpy" and not need.relaxable)
        return next((need.origin for need in asking if re.search(r"(>=?|==|~=)[2-9]", need.versions)), None)

    def limits_from(self, *, pip: bool) -> tuple[Limit, ...]:
        """pip's constraints, or the user's own ranges."""
        return tuple(limit for limit in self.limits if limit.from_pip == pip)

    @property
    def companions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.optional, *self.required)))


def parse_torch_range(text: str) -> SpecifierSet:
    """From "2.9", "2.9.1", "torch==2.9.1+cu126" or ">=2.4,<2.9". A bare "2.9" means any 2.9.x."""
    spec = re.sub(r"(?i)^(py)?torch\s*", "", text.strip())
    spec = re.sub(r"^(v|=(?!=))\s*", "", spec)
    if spec.lower() in ("", "latest"):
        return SpecifierSet()
    if re.fullmatch(r"\d+(\.\d+)?(\.x)?", spec):
        spec = f"{spec.removesuffix('.x')}.*"
    try:
        return SpecifierSet(f"=={spec}" if spec[0].isdigit() else spec)
    except InvalidSpecifier:
        raise UsageError(
            f"{text!r} is not a version range", "write it like 2.9, 2.9.1 or '>=2.4,<2.9'"
        ) from None


def parse_python(text: str) -> str:
    match = re.fullmatch(r"(?:python|py|cp)?\s*(3\.\d{1,2}(?:\.\d{1,3})?t?)", text.strip().lower())
    if not match:
        raise UsageError(
            f"{text!r} is not a Python version", "write it like 3.12, or 3.14t for free threading"
        )
    return match[1]


def parse_sources(names: str | Iterable[str]) -> tuple[str, ...]:
    text = names if isinstance(names, str) else ",".join(names)
    sources = tuple(dict.fromkeys(text.lower().replace("_", "-").replace(",", " ").split()))
    unknown = [name for name in sources if name not in SOURCES]
    if unknown or not sources:
        problem = f"there is no source named {unknown[0]!r}" if unknown else "the list of sources is empty"
        raise UsageError(
            problem, f"in --sources, TORCHUP_SOURCES or the config file, use {', '.join(SOURCES)}"
        )
    return sources


def parse_packages(torch: str | None, with_packages: Sequence[str], without: Sequence[str]) -> Wanted:
    """Sort ``--with`` into what must match the build and what need not."""
    limits = [Limit("torch", parse_torch_range(torch), "--torch")] if torch else []
    required, others, toolkit = [], [], False
    for text in with_packages:
        requirement = parse_requirement(text)
        name = normalise(requirement.name) if requirement else None
        if requirement is None:
            others.append(_unnamed(text))
        elif name in TOOLKIT_NAMES and not requirement.extras and not requirement.specifier:
            toolkit = True
        elif name in ("torch", *COMPANIONS) and not requirement.url:
            required += [] if name == "torch" else [str(name)]
            limits.append(Limit(str(name), requirement.specifier, "--with"))
        elif name == "torch":
            raise UsageError(
                "--with cannot name a torch wheel", "put it in a folder and pass --wheel-dir FOLDER"
            )
        else:
            without = [*without, *([name] if name in COMPANIONS else [])]
            others.append(_named(requirement))
    return Wanted(
        limits=tuple(limit for limit in limits if len(limit.versions)),
        required=tuple(dict.fromkeys(required)),
        optional=_optional(without, required),
        needs=tuple(others),
        toolkit=toolkit,
    )


def with_pyg(wanted: Wanted, needs: Sequence[Need]) -> tuple[Wanted, list[Need]]:
    """PyG's extensions come with the build if PyG has wheels for it, and are compiled otherwise."""
    limits = {
        place: Limit(str(need.name), SpecifierSet(need.versions), need.origin).public
        for place, need in enumerate(needs)
        if need.name in pyg_extensions() and need.kind == "index"
    }
    plain = list(needs)
    for place, limit in limits.items():  # "+pt113cu117" only repeats which torch is pinned
        plain[place] = replace(needs[place], versions=str(limit.versions))
    if "pytorch" in wanted.sources or "pyg" in wanted.mirrors or wanted.preferred_folders:
        optional = dict.fromkeys((*wanted.optional, *(limit.package for limit in limits.values())))
        ranges = (limit for limit in limits.values() if len(limit.versions))
        wanted = replace(wanted, optional=tuple(optional), limits=(*wanted.limits, *ranges))
    return wanted, plain


def _unnamed(text: str) -> Need:
    location, _, extras = (text, "", "") if "://" in text or os.path.exists(text) else text.partition("[")
    location = location if "://" in location else os.path.abspath(location)
    return Need(None, "--with", "", tuple(re.findall(r"[\w.-]+", extras)), kind_of(location), location)


def parse_editable(text: str) -> Need:
    need = _unnamed(text)
    if not os.path.isdir(need.location):
        raise UsageError(
            f"{text} is not a folder", "give --editable the folder that has pyproject.toml or setup.py"
        )
    return replace(need, kind="folder", editable=True)


def _named(requirement: Requirement) -> Need:
    location = requirement.url or ""
    return Need(
        normalise(requirement.name),
        "--with",
        str(requirement.specifier),
        tuple(sorted(requirement.extras)),
        kind_of(location) if location else "index",
        location,
        marker=str(requirement.marker or ""),
    )


def parse_requirement(text: str) -> Requirement | None:
    """None for a path or an address, whose package only the installer can name."""
    from packaging.requirements import InvalidRequirement, Requirement

    if re.search(r"[\x00-\x1f]", text) or text.strip().startswith("-"):
        raise UsageError(
            f"{text!r} is not a package", "give one requirement, like numpy or 'transformers>=4.40'"
        )
    if text.endswith((".whl", ".tar.gz")) and os.path.exists(text):
        return None
    try:
        return Requirement(text)
    except InvalidRequirement:
        if re.fullmatch(r"[\w+]+://\S+", text) or os.path.exists(text.partition("[")[0] or text):
            return None
    raise UsageError(
        f"{text!r} is not a package or an existing path", "write it like numpy or 'transformers>=4.40'"
    )


def _optional(without: Sequence[str], required: Sequence[str]) -> tuple[str, ...]:
    left_out = {normalise(name) for name in without}
    for name in left_out:
        if name not in COMPANIONS or name in required:
            hint = f"--without takes {' or '.join(COMPANIONS)}, unless --with names it too"
            raise UsageError(f"{name} cannot be left out", hint)
    return tuple(name for name in COMPANIONS if name not in left_out)
