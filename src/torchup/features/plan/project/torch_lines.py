"""The lines of a project that are about PyTorch itself, which torchup chooses and no resolver may."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from urllib.parse import urlsplit

from packaging.specifiers import SpecifierSet

from torchup.catalogue import sources
from torchup.catalogue.build import COMPANIONS
from torchup.catalogue.reported import flavour_of_channel
from torchup.features.plan.needs import Need
from torchup.features.plan.project.declared import Declared, NamedIndex
from torchup.features.plan.target import Target
from torchup.features.plan.wanted import Limit, Wanted, with_pyg
from torchup.system.errors import UsageError
from torchup.system.units import numbers

_FAMILY = ("torch", *COMPANIONS)
_CUDA_NAMES = ("pytorch-cuda", "cudatoolkit")
_CHANNEL = re.compile(r"/(?:(nightly)/|test/)?(cu\d+|cpu|xpu|rocm[\d.]+)(?=/|$)")
_PYG_PAGE = re.compile(r"/whl/torch-[\d.]+(?:\+|%2[Bb])(\w+)\.html")


def take_torch_lines(declared: Declared, target: Target, wanted: Wanted) -> Wanted:
    """Moves them out of ``declared``, and into the request's limits and preferences."""
    wanted = _take_indexes(declared, wanted)
    declared.needs[:] = [_plain(need, declared, wanted) for need in declared.needs]
    own = next((need for need in declared.needs if need.name == "torch" and need.location), None)
    if own:
        wanted = _with_own_wheel(own, wanted)
    elsewhere = {need.name for need in declared.needs if need.location or own} - {"torch"}
    chosen = {*_FAMILY, *_CUDA_NAMES} - elsewhere
    overridden = {need.name for need in declared.overrides}
    lines = [need for need in (*declared.needs, *declared.constraints) if need.name not in overridden]
    lines = [need for need in (*lines, *declared.overrides) if need.name in chosen]
    required = [need.name for need in declared.needs if need.name in chosen and need.name in COMPANIONS]
    for needs in (declared.needs, declared.constraints, declared.overrides):
        needs[:] = [need for need in needs if need.name not in chosen]
    wanted = replace(
        wanted,
        limits=(*wanted.limits, *_limits(lines, target, wanted, declared.notes)),
        required=tuple(dict.fromkeys((*wanted.required, *filter(None, required)))),
        optional=tuple(name for name in wanted.optional if name not in elsewhere),
        project_channels=_usable_channels(declared, target),
    )
    wanted, declared.needs[:] = with_pyg(wanted, declared.needs)
    return wanted


def _channel_at(url: str, mirrors: sources.Mirrors) -> str | None:
    """ "cu118" for an address on PyTorch's index, "" for its top, and None for any other."""
    ours = ".".join(str(urlsplit(sources.address("pytorch")).hostname).split(".")[-2:])
    place = urlsplit(url)
    mirror = urlsplit(sources.address("pytorch", mirrors))
    is_mirror = (place.hostname, place.netloc[-6:]) == (mirror.hostname, mirror.netloc[-6:])
    if not (f".{place.hostname}".endswith(f".{ours}") or (is_mirror and place.path.startswith(mirror.path))):
        return None
    found = _CHANNEL.search(place.path)
    return "/".join(filter(None, found.groups())) if found else ""


def _take_indexes(declared: Declared, wanted: Wanted) -> Wanted:
    """PyTorch's and PyG's addresses say which kind of build is meant. The sources say where it comes from."""
    of_torch = [
        NamedIndex("extra", need.index, need.origin)
        for need in declared.needs
        if need.index and need.name in _FAMILY
    ]
    kept = []
    for place in (*of_torch, *declared.places):
        path = urlsplit(place.url).path.rstrip("/")
        kind = _CHANNEL.search(path)
        is_mirror = kind and kind.end() == len(path) and (place in of_torch or "pytorch" in place.url)
        if (
            kind
            and is_mirror
            and "pytorch" in wanted.sources
            and _channel_at(place.url, wanted.mirrors) is None
        ):
            top = place.url.rstrip("/").removesuffix(kind[0])
            wanted = replace(wanted, mirrors={"pytorch": top, **wanted.mirrors})
        channel, pyg = _channel_at(place.url, wanted.mirrors), _PYG_PAGE.fullmatch(path)
        if channel is None and not pyg:
            kept.append(place)
        elif name := pyg[1] if pyg else channel:
            declared.channels.setdefault(name, place.origin)
    declared.places[:] = kept
    return wanted


def _plain(need: Need, declared: Declared, wanted: Wanted) -> Need:
    """A wheel on PyTorch's index is a pin like any other."""
    channel = _channel_at(need.location, wanted.mirrors) if need.kind == "wheel" else None
    if channel is not None and need.name in _FAMILY:
        declared.channels.update({channel: need.origin} if channel else {})
        return replace(need, kind="index", location="")
    if need.index and _channel_at(need.index, wanted.mirrors) is not None:
        return replace(need, index=None)
    return replace(need, name="torch") if need.name == "pytorch" else need


def _with_own_wheel(torch: Need, wanted: Wanted) -> Wanted:
    if torch.kind != "wheel":
        raise UsageError(
            f"{torch.origin}: torch cannot be installed from source as one package among others",
            "build it with torchup build, and change that line to plain torch",
        )
    place = torch.location if "://" in torch.location else os.path.dirname(torch.location)
    allowed = tuple(dict.fromkeys((*wanted.sources, "local")))
    return replace(wanted, preferred_folders=(place, *wanted.preferred_folders), sources=allowed)


def _limits(lines: list[Need], target: Target, wanted: Wanted, notes: list[str]) -> list[Limit]:
    limits: dict[tuple[str, SpecifierSet], Limit] = {}
    for need in lines:
        package = "cuda" if need.name in _CUDA_NAMES else str(need.name)
        versions = (
            re.sub(r"==(\d+\.\d+)(\.\d+)?$", r"==\1.*", need.versions) if package == "cuda" else need.versions
        )
        limit = Limit(package, SpecifierSet(versions), need.origin, from_project=True, relaxable=wanted.relax)
        if package == "cuda" and target.accelerator != "cuda":
            notes.append(f"{limit} does not apply, since the plan is not for an NVIDIA GPU")
        elif wanted.cpu and re.search(r"\+(?!cpu)", versions):
            notes.append(f"--cpu takes {limit} without its build's name")
            limits.setdefault((package, limit.public.versions), limit.public)
        # Only a limit brings the releases from before 2.0 into the running, and older Pythons have no other.
        elif versions or (package == "torch" and numbers(target.python) < (3, 8)):
            limits.setdefault((package, limit.versions), limit)
    return list(limits.values())


def _usable_channels(declared: Declared, target: Target) -> dict[str, str]:
    usable = {}
    for name, origin in declared.channels.items():
        if name.startswith("nightly/"):
            declared.notes.append(f"{origin} names nightly builds; they are taken only with --nightly")
        if flavour_of_channel(name).get("accelerator") == target.accelerator:
            usable[name.rpartition("/")[2]] = origin
    is_first = next(iter(declared.channels), None) == "cpu"  # torch's own source comes first
    if "cpu" in declared.channels and target.accelerator not in ("cpu", "mps") and (is_first or not usable):
        declared.notes.append(
            f"{declared.channels['cpu']} names the CPU-only build; pass --cpu if you want that"
        )
    return usable
