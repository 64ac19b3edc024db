"""Ways forward when nothing fits, or when something much newer is one change away.

Each is found by making the change and choosing again, so that none is offered that would not help.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet

from torchup.catalogue import cuda as tables
from torchup.catalogue.build import SOURCES, Build
from torchup.catalogue.sources import ngc_image
from torchup.features.plan.choose import best, nvidia_gpus
from torchup.features.plan.fit import gpu_label
from torchup.features.plan.result import WayForward
from torchup.features.plan.target import Target
from torchup.features.plan.wanted import Wanted
from torchup.machine.compatibility import DriverFit, driver_fit, driver_os
from torchup.machine.machine import Machine
from torchup.system.units import numbers

MUCH_NEWER_RELEASES = 2
_WITH_PYTHON = "torchup install --python {} --env NEW-FOLDER"
_CONSUMER_CARD = re.compile(r"(?i)geforce|titan|quadro|[gr]tx|\bgb10\b")


@dataclass(frozen=True)
class _Situation:
    builds: Sequence[Build]
    chosen: Build | None
    target: Target
    wanted: Wanted

    def gain(self, target: Target | None = None, wanted: Wanted | None = None) -> Build | None:
        """The build that a change leads to, if it is worth the change."""
        build = best(self.builds, target or self.target, wanted or self.wanted)
        return build if build and self.is_much_newer(build) else None

    def is_much_newer(self, build: Build) -> bool:
        if self.chosen is None:
            return True
        major, minor = numbers(self.chosen.torch)[:2]
        return numbers(build.torch)[:2] >= (major, minor + MUCH_NEWER_RELEASES)


def ways_forward(
    builds: Sequence[Build], chosen: Build | None, target: Target, wanted: Wanted
) -> list[WayForward]:
    situation = _Situation(builds, chosen, target, wanted)
    if not any(map(situation.is_much_newer, builds)) and chosen and chosen.is_wheel:
        return []
    changes = (
        _relax,
        _other_range,
        _no_constraint,
        _other_python,
        _more_sources,
        _newer_driver,
        _split,
        _container,
    )
    ways = [way for change in changes for way in change(situation)]
    if chosen is None:
        if not {"other-python", "newer-driver"} & {way.id for way in ways}:
            ways += _newer_driver_and_python(situation)
        ways += _last_resorts(situation)
    return ways


def _relax(now: _Situation) -> Iterator[WayForward]:
    limits = tuple(replace(limit, relaxable=limit.from_project) for limit in now.wanted.limits)
    if now.chosen is None and (build := now.gain(wanted=replace(now.wanted, limits=limits, relax=True))):
        summary = f"move the project's pins as little as possible, to {build}"
        yield WayForward("relax", summary, "torchup install --relax", build.torch)


def _other_range(now: _Situation) -> Iterator[WayForward]:
    if any(limit.from_project for limit in now.wanted.limits):
        return
    unasked = replace(now.wanted, limits=now.wanted.limits_from(pip=True), required=())
    if now.chosen is None and (build := now.gain(wanted=unasked)):
        summary = f"without your version range and --with, {build} fits"
        yield WayForward("other-version", summary, f"torchup install --torch {build.torch}", build.torch)


def _no_constraint(now: _Situation) -> Iterator[WayForward]:
    constraints, kept = now.wanted.limits_from(pip=True), now.wanted.limits_from(pip=False)
    if constraints and (build := now.gain(wanted=replace(now.wanted, limits=kept))):
        summary = f"without {constraints[0].origin}, {build} fits"
        yield WayForward("lift-constraint", summary, "PIP_CONSTRAINT=/dev/null torchup install", build.torch)


def _better_python(now: _Situation) -> tuple[str, Build] | None:
    pythons = {python for build in now.builds for python in build.pythons if not python.endswith("t")}
    for versions in now.wanted.project_pythons if now.chosen else ():
        pythons = set(SpecifierSet(versions).filter(pythons))
    # The newest Python is the one that other packages lack, so the one before it is tried first.
    current = now.target.python_series
    newest, *older = sorted(pythons - {current}, key=numbers, reverse=True) or [""]
    if not any(current not in build.pythons and now.is_much_newer(build) for build in now.builds):
        return None
    options = [
        (python, now.gain(replace(now.target, python=python))) for python in [*older, newest] if python
    ]
    gains = [(python, build) for python, build in options if build and current not in build.pythons]
    return max(gains, key=lambda option: (option[1].is_wheel, numbers(option[1].torch)), default=None)


def _other_python(now: _Situation) -> Iterator[WayForward]:
    if better := _better_python(now):
        python, build = better
        command = _WITH_PYTHON.format(python)
        yield WayForward("other-python", f"with Python {python}, {build} fits", command, build.torch)


def _more_sources(now: _Situation) -> Iterator[WayForward]:
    if set(now.wanted.sources) == {"ngc"} or now.wanted.preferred_folders:
        return
    options: list[tuple[str, ...]] = [("conda-forge",)] if now.chosen and now.chosen.is_wheel else []
    if set(now.wanted.sources) != set(SOURCES):
        options.insert(0, SOURCES)
    for sources in options:
        build = now.gain(wanted=replace(now.wanted, sources=sources))
        if build:
            allowed = ",".join(dict.fromkeys([*(now.wanted.sources if build.is_wheel else ()), build.source]))
            yield WayForward(
                "other-source", f"{build} fits", f"torchup install --sources {allowed}", build.torch
            )
            return


def _with_newest_driver(target: Target) -> Target:
    newest = tables.releases()[-1]
    machines = tuple(replace(machine, driver=None, driver_cuda=newest) for machine in target.machines)
    return replace(target, machines=machines)


def _newer_driver_and_python(now: _Situation) -> Iterator[WayForward]:
    """Neither helps alone on Grace Hopper with RHEL's Python and PyPI."""
    if better := _better_python(replace(now, target=_with_newest_driver(now.target))):
        python = better[0]
        ways = _newer_driver(replace(now, target=replace(now.target, python=python)))
        if way := next(ways, None):
            summary = f"with Python {python} and {way.summary}"
            yield replace(way, summary=summary, command=_WITH_PYTHON.format(python))


def _newer_driver(now: _Situation) -> Iterator[WayForward]:
    if now.target.accelerator != "cuda":
        return
    build = now.gain(_with_newest_driver(now.target))
    if build is None or build.cuda is None:
        return
    behind = [
        machine for machine in now.target.machines if driver_fit(build.cuda, machine) is DriverFit.TOO_OLD
    ]
    if not behind:
        return
    if behind[0].jetpack:
        yield WayForward(
            "newer-driver", f"with a JetPack for CUDA {build.cuda}, {build} fits", torch=build.torch
        )
        return
    floor = tables.driver_floor(build.cuda, driver_os(behind[0]))
    yield WayForward("newer-driver", f"with NVIDIA driver {floor} or newer, {build} fits", torch=build.torch)
    if all(map(_takes_compat_package, behind)):
        yield WayForward(
            "forward-compatibility",
            f"NVIDIA's forward-compatibility package runs {build} without root, on the driver branches "
            "that it supports; put the folder with its libcuda.so.1 first on LD_LIBRARY_PATH",
            f"micromamba create -p ./cuda-compat -c conda-forge cuda-compat 'cuda-version={build.cuda}'",
            build.torch,
        )


def _takes_compat_package(machine: Machine) -> bool:
    names = [gpu.name or "" for gpu in machine.gpus_of("nvidia")]
    return driver_os(machine) == "linux" and not any(map(_CONSUMER_CARD.search, names))


def _split(now: _Situation) -> Iterator[WayForward]:
    kinds = [replace(machine, gpus=(gpu,)) for machine, gpu, _ in nvidia_gpus(now.target)]
    alone = [replace(now.target, machines=(machine,)) for machine in kinds]
    builds = [best(now.builds, target, now.wanted) for target in alone]
    chosen = now.chosen
    if len(kinds) < 2 or now.target.guessed_gpus or not any(builds):
        return
    if any(map(now.gain, alone)) or (
        chosen and not chosen.is_wheel and all(b and b.is_wheel for b in builds)
    ):
        parts = (
            f"{build or 'nothing'} for {gpu_label(machine.gpus_of('nvidia')[0])}"
            for machine, build in zip(kinds, builds)
        )
        summary = f"one environment for each GPU type: {'; '.join(dict.fromkeys(parts))}"
        yield WayForward("split", summary, "torchup install --machine ONE-GPU-TYPE --env ITS-OWN-FOLDER")


def _container(now: _Situation) -> Iterator[WayForward]:
    if now.target.os != "linux" or now.target.accelerator != "cuda" or set(now.wanted.sources) == {"ngc"}:
        return
    limits = now.wanted.limits_from(pip=False)
    # An image is no answer to a request for a nightly build, or for one release of a companion.
    suits = not now.wanted.nightly and all(limit.package == "torch" for limit in limits)
    image = now.gain(wanted=Wanted(sources=("ngc",), limits=limits)) if suits else None
    machines = tuple(replace(machine, glibc=None, libc=None) for machine in now.target.machines)
    wheel = now.gain(replace(now.target, machines=machines))
    if wheel:
        summary = f"a container brings its own glibc, and then {wheel} fits"
        yield WayForward("container", summary, "torchup cluster container", wheel.torch)
    elif image:
        summary = f"the container image {ngc_image(image, now.wanted.mirrors)} has torch {image.torch}"
        yield WayForward("container", summary, "torchup cluster container", image.torch)


def _last_resorts(now: _Situation) -> Iterator[WayForward]:
    target, wanted = now.target, now.wanted
    if wanted.nightly:
        yield WayForward("refresh", "read the nightly indexes first", "torchup catalog refresh --nightly")
    if target.os == "linux" and target.accelerator in ("cuda", "cpu"):
        yield WayForward(
            "source-build", "build PyTorch from source for this machine", "torchup build VERSION"
        )
    if target.accelerator != "cpu" and now.gain(replace(target, accelerator="cpu")):
        yield WayForward("cpu", "use the CPU alone", "torchup install --cpu")
