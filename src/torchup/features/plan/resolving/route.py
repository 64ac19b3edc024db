"""The route for wheels: the best PyTorch on the live indexes beside which all the other packages load."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from packaging.specifiers import SpecifierSet

from torchup.catalogue.build import COMPANIONS, Build
from torchup.environment.installed import Installed
from torchup.environment.installers import Installers, Places
from torchup.features.plan.choose import candidates, version_of, with_known_gaps
from torchup.features.plan.compose import plan_for
from torchup.features.plan.fit import fits
from torchup.features.plan.installer_commands import Choice
from torchup.features.plan.needs import Need
from torchup.features.plan.request import Request
from torchup.features.plan.requirements import needs_beside, other_requirements
from torchup.features.plan.resolving.dead_ends import DeadEnds
from torchup.features.plan.resolving.judging import Bench
from torchup.features.plan.resolving.keeping_reader import KeepingReader
from torchup.features.plan.resolving.live_choice import IndexSurvey, Offer
from torchup.features.plan.resolving.lockfile import Locked
from torchup.features.plan.resolving.other_python import check_python
from torchup.features.plan.resolving.releases import Releases
from torchup.features.plan.resolving.settle import Lessons, NoSetError, Settled, Settler
from torchup.features.plan.resolving.source_packages import SourcePackages
from torchup.features.plan.resolving.standing import holding
from torchup.features.plan.resolving.uv_compile import Resolvable
from torchup.features.plan.result import Plan
from torchup.features.plan.wanted import Limit, Wanted
from torchup.indexes.folders import read_manifest
from torchup.indexes.http import Client, local_path
from torchup.indexes.reader import in_parallel
from torchup.judge.store import Store
from torchup.system.errors import TorchupError

_MOST_BUILDS_TRIED = 8


@dataclass(frozen=True)
class Ground:
    """Where a request is resolved: all that ``plan`` and ``install`` each supply in their own way."""

    request: Request
    tools: Installers
    client: Client
    catalog: Sequence[Build]
    interpreter_flags: Callable[[Build], tuple[str, ...]]
    present: Mapping[str, Installed] = field(default_factory=dict)
    """What the environment has, and may keep."""
    standing: Build | None = None
    may_build: bool = False

    def problem(self, build: Build, fixed: Sequence[Installed] = ()) -> Resolvable:
        taken = {"torch", *COMPANIONS, *(package.name for package in fixed)}
        return Resolvable(
            self.request.target,
            self.interpreter_flags(build),
            fixed=tuple(fixed),
            present=tuple(each for name, each in self.present.items() if name not in taken),
            constraints=tuple(constraint.text for constraint in self.request.constraints),
        )


@dataclass(frozen=True)
class Solution:
    offer: Offer
    wanted: Wanted
    tools: Installers
    settled: Settled

    @property
    def packages(self) -> Sequence[Locked]:
        return self.settled.packages


class WheelRoute:
    def __init__(self, ground: Ground) -> None:
        self.ground, request, tools = ground, ground.request, ground.tools
        self.store = Store(request.config.cache_dir)
        self.reader = KeepingReader(ground.client, tools)
        self.survey = IndexSurvey(
            self.reader, request.settings, ground.catalog, request.target, request.wanted
        )
        self.sources = SourcePackages(tools, ground.client, self.store, request.target, ground.may_build)
        self._indexes_read = self._python_checked = False

    def problems(self) -> list[str]:
        return list(dict.fromkeys((*self.reader.problems(), *self.survey.problems)))

    def builds(self) -> list[Build]:
        """The live ones, and the catalogue's from the sources that were not asked, for the ways forward."""
        request = self.ground.request
        asked = set(request.wanted.sources) - {"conda-forge", "ngc"} if self._indexes_read else set()
        others = (build for build in self.ground.catalog if build.source not in asked)
        return [*self.survey.builds.values(), *with_known_gaps(others, request.target, request.wanted)]

    def solve(self) -> Solution | None:
        """None when no build fits the machine. Raises ``NoSetError`` when one does, but not the packages."""
        request, standing, progress = self.ground.request, self.ground.standing, self.ground.tools.progress
        wanted = request.wanted
        with progress.task("Choosing a build"):
            own = [standing.channel] if standing and standing.source == "local" else []
            self.survey.add_folders(list(dict.fromkeys((*own, *request.folders))))
            if standing:
                held = holding(wanted, standing)
                if own:
                    held = replace(held, preferred_folders=tuple(own), sources=(*held.sources, "local"))
                wanted = held if self._choose(held) else wanted
            offer = self._choose(wanted)
        if offer is None:
            return None
        with progress.task("Resolving its dependencies"):
            return self._search(offer, wanted)

    def _choose(self, wanted: Wanted, eligible: Callable[[Build], bool] = lambda build: True) -> Offer | None:
        offer = self.survey.choose(wanted, eligible) if wanted.preferred_folders else None
        if offer is None or offer.build.channel not in wanted.preferred_folders:
            if not self._indexes_read:
                self._indexes_read = True
                self.survey.add_indexes()
            offer = self.survey.choose(wanted, eligible)
        return offer

    def _search(self, newest: Offer, asked: Wanted) -> Solution:
        for best, wanted, relax in self._attempts(newest, asked):
            dead_ends, last_resort = DeadEnds(), None
            while len(dead_ends.tried) < _MOST_BUILDS_TRIED:
                offer, lessons, draft = self._next_offer(best, wanted, dead_ends)
                if offer is None:
                    break
                try:
                    solution = self._explained(
                        self._settle(offer, wanted, lessons, relax, draft), best, dead_ends
                    )
                except NoSetError as no_set:
                    dead_ends.add(offer, no_set, lessons)
                    continue
                if solution.settled.setback is None:
                    return solution
                last_resort = last_resort or solution
                dead_ends.add(offer, solution.settled.setback, lessons)
            if last_resort:
                return last_resort
        demanded = None if dead_ends.has_faults else self._demanded(best, wanted)
        error = dead_ends.error(self.builds(), self.ground.request.target, wanted, demanded)
        failure = next(filter(None, map(self.reader.failures.get, self.survey.pypi.indexes)), None)
        if failure and not (dead_ends.has_faults or demanded):
            raise TorchupError(f"{failure.message}; without that index, {error.message}", failure.hint)
        raise error

    def _attempts(self, best: Offer, wanted: Wanted) -> Iterator[tuple[Offer, Wanted, bool]]:
        """Another PyTorch is a smaller change than a broken pin, so every one is tried before pins move."""
        held = self._near_demanded(best, wanted) if wanted.relax else None
        if held and (offer := self._choose(held)):
            yield offer, held, True
        yield best, wanted, False
        if wanted.relax:
            yield best, wanted, True

    def _near_demanded(self, best: Offer, wanted: Wanted) -> Wanted | None:
        """A pinned package that demands a PyTorch which cannot run pins it too, so it moves least."""
        releases = sorted({version_of(build.torch) for build in self._fitting(wanted)})
        demanded = self._demanded(best, wanted) if len(releases) > 1 else None
        if not demanded:
            return None
        need, version = demanded
        nearest = next((each for each in releases if each >= version_of(version)), None)
        if nearest in (None, version_of(version)):
            return None
        origin = f"the nearest to the torch {version} that {need.text} needs"
        return replace(wanted, limits=(*wanted.limits, Limit("torch", SpecifierSet(f"=={nearest}"), origin)))

    def _fitting(self, wanted: Wanted) -> list[Build]:
        target = self.ground.request.target
        return [
            build
            for build in candidates(self.survey.builds.values(), target, wanted)
            if fits(build, target, wanted)
        ]

    def _next_offer(
        self, best: Offer, wanted: Wanted, dead_ends: DeadEnds
    ) -> tuple[Offer | None, Lessons, list[Locked]]:
        """A package like vLLM pins torch, and beside a newer one a resolver takes an ancient vLLM.

        So the packages are first resolved with torch free among the releases that are still open.
        """
        pool = candidates(self.survey.builds.values(), self.ground.request.target, wanted)
        fitting = [best.build, *self._fitting(wanted)]
        still_open = {build.key: build for build in fitting if self._is_open(build, dead_ends)}
        releases = sorted({build.torch for build in still_open.values()}, key=version_of)
        lessons, draft = dead_ends.lasting(), list[Locked]()
        if wanted.needs and len(releases) > 1:
            listed = {build.torch for build in pool} - set(releases)
            limit = ",".join(
                [f">={releases[0]}", f"<={releases[-1]}", *(f"!={each}" for each in sorted(listed))]
            )
            try:
                settler = self._free_settler(best, wanted, deepcopy(lessons), f"torch{limit}")
                draft, lessons = settler.resolved(), settler.lessons
            except NoSetError:
                if dead_ends.tried:
                    return None, lessons, []
        highest = next((version_of(each.version or "0") for each in draft if each.name == "torch"), None)

        def eligible(build: Build) -> bool:
            allowed = highest is None or version_of(build.torch) <= version_of(highest.public)
            return build.key in still_open and self._is_open(build, dead_ends) and allowed

        return self._choose(wanted, eligible) or (None if dead_ends.tried else best), lessons, draft

    def _is_open(self, build: Build, dead_ends: DeadEnds) -> bool:
        return dead_ends.leave_open(build, self.survey.released(build))

    def _demanded(self, best: Offer, wanted: Wanted) -> tuple[Need, str] | None:
        """The pinned package that asks for a torch which was not open to it, and that torch."""
        try:
            free = self._free_settler(best, replace(wanted, relax=False), Lessons(), "torch").resolved()
        except TorchupError:
            return None
        version = next((each.version for each in free if each.name == "torch"), None)
        by_name = {package.name: package for package in free if package.wheel}
        for need in wanted.needs if version else ():
            wheel = by_name[need.name].wheel if need.name in by_name else None
            asks = Installed("", "", self.reader.facts(wheel).requires).requirements() if wheel else ()
            if any(each.name == "torch" and not each.specifier.contains(best.build.torch) for each in asks):
                return need, version_of(version or "0").public
        return None

    def _free_settler(self, best: Offer, wanted: Wanted, lessons: Lessons, limit: str) -> Settler:
        problem = replace(self.ground.problem(best.build), present=())
        problem = replace(problem, constraints=(*problem.constraints, limit))
        tools = self._tools(best, online=best.build.source != "local")
        needs = needs_beside(best.build, wanted)
        return replace(self._settler(tools, problem, needs, wanted), lessons=lessons, relax=wanted.relax)

    def _settler(
        self, tools: Installers, problem: Resolvable, needs: Sequence[Need], wanted: Wanted
    ) -> Settler:
        releases = Releases(self.reader, tools.places, problem.target)
        check = partial(self._check_python, releases)
        return Settler(tools, problem, needs, wanted.settings, releases, self.sources, lacking_wheels=check)

    def _check_python(self, releases: Releases) -> None:
        if not self._python_checked:
            self._python_checked = True
            check_python(self.ground.request, releases)

    def _settle(
        self, offer: Offer, wanted: Wanted, lessons: Lessons, relax: bool, draft: list[Locked]
    ) -> Solution:
        ground, build = self.ground, offer.build
        requires = in_parallel(lambda file: self.reader.facts(file).requires, offer.files)
        fixed = [Installed(file.name, file.version, each) for file, each in zip(offer.files, requires)]
        carried = read_manifest(Path(build.channel)).with_packages if build.source == "local" else ()
        ours = other_requirements(build, replace(wanted, needs=()))
        problem = replace(ground.problem(build, fixed), requirements=(*ours, *carried))
        files = {file.name: Locked.of(file) for file in offer.files}
        # The free resolution may have come to these very files, and then it need not be made again.
        urls = {package.wheel.url for package in draft if package.wheel}
        is_final = not (problem.requirements or problem.present) and urls >= {
            file.url for file in offer.files
        }
        bench = Bench(
            ground.client,
            self.store,
            problem.target,
            ground.tools.progress,
            files["torch"],
            build.cuda,
            ground.present,
        )
        bench.paired = files

        def attempt(online: bool) -> Solution:
            tools = self._tools(offer, online)
            settler = self._settler(tools, problem, needs_beside(build, wanted), wanted)
            settler = replace(settler, bench=bench, lessons=lessons, relax=relax)
            settled = settler.settle(draft if is_final else None)
            chosen = [_with_folder_hash(files.get(each.name, each)) for each in settled.packages]
            tools = replace(tools, build_constraints=self.sources.build_constraints)
            return Solution(offer, wanted, tools, replace(settled, packages=chosen))

        try:
            return attempt(online=build.source != "local")
        except TorchupError:
            if build.source != "local" or "pypi" not in wanted.sources:
                raise
            lessons = Lessons()
            return attempt(online=True)

    def _explained(self, solution: Solution, best: Offer, dead_ends: DeadEnds) -> Solution:
        """With a limit that says why the better builds lost, if the packages moved torch."""
        build, wanted, settled = solution.offer.build, solution.wanted, solution.settled
        if build.key == best.build.key:
            return solution
        names = [need.name or need.text for need in wanted.needs]
        needed = f"needed by {', '.join(names) if 0 < len(names) <= 3 else 'the other packages'}"
        limit = Limit("torch", SpecifierSet(f"=={build.torch}"), needed)
        reasons = (
            error.message.replace("could not resolve the dependencies", "the newest does not resolve")
            for _, error in dead_ends.tried[:1]
        )
        notes = [f"{build} was chosen, since {reason}" for reason in reasons]
        return replace(
            solution,
            wanted=replace(wanted, limits=(*wanted.limits, limit)),
            settled=replace(settled, notes=(*notes, *settled.notes)),
        )

    def _tools(self, offer: Offer, online: bool) -> Installers:
        """Dependencies come from pip's own indexes first, then from the build's channel."""
        channel, pypi, wanted = offer.channel, self.survey.pypi, self.ground.request.wanted
        indexes, links = channel.indexes, channel.links
        if online and channel != pypi and "pypi" in wanted.sources:
            self.reader.files(pypi, "torch")  # finds out which of them answer
            indexes, links = (*pypi.indexes, *indexes), (*links, *pypi.links)
        named = dict.fromkeys(need.index for need in wanted.needs if need.index and need.index not in indexes)
        places = Places(self.reader.reachable((*named, *indexes)), self.reader.reachable(links))
        return replace(self.ground.tools, places=places)

    def plan(self, solution: Solution) -> Plan:
        choice = Choice(solution.offer.build, self.ground.request.target, solution.wanted)
        plan, settled = plan_for(choice, self.builds()), solution.settled
        unhashed = [
            file.name for file in solution.offer.files if not file.sha256 and not local_path(file.url)
        ]
        notes = [f"{problem}; choosing from the sources that answer" for problem in self.problems()]
        if unhashed:
            notes.append(f"the index gives no hash for {', '.join(unhashed)}, so none was checked")
        return settled.added_to(replace(plan, warnings=(*notes, *plan.warnings)))


def _with_folder_hash(package: Locked) -> Locked:
    """A folder that ``--download`` wrote knows what each of its wheels should be."""
    path = local_path(package.wheel.url) if package.wheel else None
    sha256 = read_manifest(path.parent).sha256.get(path.name) if path else None
    return (
        replace(package, wheel=replace(package.wheel, sha256=sha256)) if package.wheel and sha256 else package
    )
