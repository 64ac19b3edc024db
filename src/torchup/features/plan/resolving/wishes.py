"""What no metadata asks for and a set is better with. A wish that cannot be met is given up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from torchup.features.plan.needs import Need
from torchup.features.plan.resolving.lockfile import Locked
from torchup.features.plan.resolving.outgrown import Outgrown
from torchup.features.plan.resolving.releases import is_earlier
from torchup.features.plan.resolving.source_packages import WITH_PKG_RESOURCES
from torchup.judge.faults import Fault
from torchup.system.units import numbers

_START_OF_2024 = 1_704_067_200


class Wish(NamedTuple):
    name: str
    requirement: str
    why: str


def wishes_for(
    needs: Sequence[Need], packages: Mapping[str, Locked], faults: Sequence[Fault]
) -> Iterator[Wish]:
    pinned = {need.name for need in needs if need.is_capped}
    old = [
        name
        for name, each in packages.items()
        if name in pinned and is_earlier(each.uploaded, _START_OF_2024)
    ]
    torch = packages["torch"].version if "torch" in packages else None
    if torch and numbers(torch) < (2, 2) and "setuptools" not in pinned:
        yield Wish("setuptools", WITH_PKG_RESOURCES, f"torch {torch} imports its pkg_resources unasked")
    elif old and "setuptools" not in pinned:
        why = f"packages as old as {old[0]} {packages[old[0]].version} often import its pkg_resources unasked"
        yield Wish("setuptools", WITH_PKG_RESOURCES, why)
    for leader, follower in twins(needs, faults):
        version = packages[leader].version
        if follower not in pinned and version != packages[follower].version:
            why = f"it shares its files with {leader}, and two releases of them do not mix"
            yield Wish(follower, f"{follower}=={version}", why)


def remedies(outgrown: Outgrown, may_rise: bool) -> Iterator[Wish]:
    """The better first. ``may_rise`` is for a user whose pin is being moved in any case."""
    user, provider = outgrown.user, outgrown.provider
    yield Wish(provider.name, f"{provider.name}<={outgrown.last.version}", str(outgrown))
    if may_rise:
        yield Wish(user.name, f"{user.name}>{user.version}", str(outgrown))


def twins(needs: Sequence[Need], faults: Sequence[Fault]) -> Iterator[tuple[str, str]]:
    """Variants of one package, such as OpenCV's or ONNX Runtime's. The one that the user wants is first."""
    wanted = {need.name: 1 + need.is_capped for need in needs}
    for fault in (fault for fault in faults if fault.overwrites and not fault.fatal):
        names = (fault.package, fault.overwrites or "")
        if len({name.partition("-")[0] for name in names}) == 1:
            first, second = sorted(names, key=lambda name: (wanted.get(name, 0), len(name)), reverse=True)
            yield first, second
