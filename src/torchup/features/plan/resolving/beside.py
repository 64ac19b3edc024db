"""Packages that load beside a torch which is not ours to choose: conda's, a site's, or the installed one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from torchup.catalogue.build import COMPANIONS
from torchup.catalogue.companions import needs_numpy1
from torchup.environment.installed import Installed
from torchup.environment.installers import Installers, Places
from torchup.features.plan.resolving.judging import Bench
from torchup.features.plan.resolving.keeping_reader import KeepingReader
from torchup.features.plan.resolving.lockfile import Locked
from torchup.features.plan.resolving.releases import Releases
from torchup.features.plan.resolving.settle import Settled, Settler
from torchup.features.plan.resolving.source_packages import SourcePackages
from torchup.features.plan.resolving.uv_compile import Resolvable
from torchup.features.plan.wanted import Wanted
from torchup.indexes.channels import pypi_channel
from torchup.indexes.http import Client
from torchup.judge.store import Store


def with_pips_indexes(tools: Installers, *more: str) -> Installers:
    pypi = pypi_channel(tools.settings, tools.config.mirrors)
    return replace(tools, places=Places((*pypi.indexes, *more), pypi.links))


def settle_beside(
    tools: Installers,
    client: Client,
    problem: Resolvable,
    wanted: Wanted,
    kept: Mapping[str, Installed],
    cuda: str | None,
) -> Settled:
    """Of the ``kept`` packages, torch and its companions stay in any case, and the rest where they can."""
    target, store = problem.target, Store(tools.config.cache_dir)
    paired = {name: Locked(name, kept[name].version) for name in ("torch", *COMPANIONS) if name in kept}
    torch = paired.get("torch")
    old_torch = torch is not None and needs_numpy1(torch.version or "", target.os)
    problem = replace(
        problem,
        fixed=tuple(Installed(name, kept[name].version) for name in paired),
        present=tuple(package for name, package in kept.items() if name not in paired and package.folder),
        # A site's constraint on torch is about which to install, and this one is settled.
        constraints=(
            *(line for line in problem.constraints if not line.lower().startswith("torch")),
            *["numpy<2"] * old_torch,
        ),
    )
    releases = Releases(KeepingReader(client, tools), tools.places, target)
    sources = SourcePackages(tools, client, store, target, problem.may_build)
    bench = Bench(client, store, target, tools.progress, torch, cuda, kept, paired) if torch else None
    return Settler(
        tools, problem, wanted.needs, wanted.settings, releases, sources, bench, relax=wanted.relax
    ).settle()
