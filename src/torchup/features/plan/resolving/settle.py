"""Finding a set that loads beside one torch: resolve, judge, exclude, and resolve again."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from torchup.environment.installed import Installed
from torchup.environment.installers import Installers
from torchup.features.plan.choose import version_of
from torchup.features.plan.needs import Change, Need, ProjectSettings
from torchup.features.plan.resolving.judging import Bench
from torchup.features.plan.resolving.lockfile import Locked
from torchup.features.plan.resolving.outgrown import ImportCheck, Outgrown
from torchup.features.plan.resolving.pins import LoosePins, Move
from torchup.features.plan.resolving.releases import (
    ANCIENT_S,
    DAY_S,
    Releases,
    is_compiled,
    is_earlier,
    is_placeholder,
)
from torchup.features.plan.resolving.source_packages import SourcePackages
from torchup.features.plan.resolving.uv_compile import (
    Resolvable,
    UnreadSourceError,
    UnsatisfiableError,
    resolve,
)
from torchup.features.plan.resolving.wishes import Wish, remedies, twins, wishes_for
from torchup.features.plan.result import Plan
from torchup.judge.faults import Fault
from torchup.judge.rules import cuda_in_name, for_cuda
from torchup.system.errors import TorchupError
from torchup.system.units import numbers

_MOST_ROUNDS = 60
_MOST_OLDER_RELEASES = 24
_NUMPY_1 = "numpy<2"
RELAX_HINT = "change that requirement; --relax moves the pins in a project's files to the nearest that load"


class NoSetError(TorchupError):
    """Nothing that meets the requirements can load beside this torch."""

    def __init__(self, message: str, hint: str, faults: Sequence[Fault] = ()) -> None:
        super().__init__(message, hint)
        self.faults = faults


@dataclass
class Lessons:
    """What the rounds so far have shown."""

    faults: dict[str, Fault] = field(default_factory=dict)
    """The first of each package, which is that of its newest release."""
    last_faults: dict[str, Fault] = field(default_factory=dict)
    constraints: dict[str, list[str]] = field(default_factory=dict)
    """By the package whose fault they answer."""
    lasting: dict[str, list[str]] = field(default_factory=dict)
    """Those of them that are the machine's doing, and so hold beside any torch."""
    wheels_only: set[str] = field(default_factory=lambda: {"numpy", "pillow"})
    """Their newest releases can need a newer glibc than the machine's; an older wheel beats a compile."""
    from_source: set[str] = field(default_factory=set)
    """Those whose wheels turned out not to meet the requirements."""
    replaced: set[str] = field(default_factory=set)
    left_out: set[str] = field(default_factory=set)
    pins: LoosePins = field(default_factory=LoosePins)
    released: dict[str, float | None] = field(default_factory=dict)
    """When each package with a fault came out."""
    wishes: dict[str, Wish | None] = field(default_factory=dict)
    """By their requirements. None for one that was given up."""


@dataclass(frozen=True)
class Settled:
    packages: list[Locked]
    changes: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()
    replaced: Collection[str] = ()
    """Installed packages that cannot stay as they are, even at the same version."""
    held: Mapping[str, str] = field(default_factory=dict)
    """The packages, with their versions, that uv alone would have taken at a release that does not load."""

    setback: NoSetError | None = None
    """Set when a pin moved, or a package went back a year or more, which another torch might spare it."""

    def added_to(self, plan: Plan) -> Plan:
        versions = {package.name: package.version for package in self.packages if package.version}
        earlier = (replace(each, given=each.given or versions.get(each.name, "")) for each in plan.changes)
        return replace(
            plan,
            packages={**plan.packages, **versions},
            warnings=(*plan.warnings, *self.notes),
            changes=(*earlier, *self.changes),
        )


@dataclass
class Settler:
    tools: Installers
    base: Resolvable
    """Without the needs."""
    needs: Sequence[Need]
    settings: ProjectSettings
    releases: Releases
    sources: SourcePackages
    bench: Bench | None = None
    """None leaves the binaries unjudged."""
    lessons: Lessons = field(default_factory=Lessons)
    relax: bool = False
    lacking_wheels: Callable[[], None] = lambda: None
    """Called when a pin may have no wheel for this Python."""

    def settle(self, first: list[Locked] | None = None) -> Settled:
        """``first`` is a resolution that has been made already. Raises ``NoSetError``."""
        hoped_for: dict[str, Locked] = {}
        setback = None
        for _ in range(_MOST_ROUNDS):
            packages, first = first or self.resolved(), None
            hoped_for = hoped_for or {package.name: package for package in packages}
            faults = self.bench.faults(packages) if self.bench and self.needs else []
            by_name = {package.name: package for package in packages}
            faults = [*map(self._weighed, faults), *self._unbuildable(packages)]
            if not any(fault.fatal for fault in faults):
                # How far a wish takes a package back is no setback.
                setback, hoped_for = setback or self._setback(hoped_for, by_name), {}
                outgrown = self._imports.outgrown(self._asked(by_name), {**by_name, **self._paired})
                if not self._wish(by_name, faults, outgrown):
                    self._check_hashes(packages)
                    setback = setback or self._outgrown_torch(outgrown)
                    return replace(self._conclude(packages, faults, outgrown), setback=setback)
            for fault in (fault for fault in faults if fault.fatal):
                self._exclude(by_name[fault.package], fault)
        raise self._no_set(TorchupError(f"no set loaded in {_MOST_ROUNDS} tries", RELAX_HINT))

    def _unbuildable(self, packages: Sequence[Locked]) -> Iterator[Fault]:
        """A source release without its kernels serves only the torch that its publisher built for."""
        for each in packages:
            if self.bench and each.version in self._hollow(each.name):
                torch = self.bench.torch.version
                reason = f"predates torch {torch}, and its archive lacks the CUDA sources to compile"
                yield Fault(each.name, each.version or "", "torch", reason, too_old=True)

    def _hollow(self, name: str) -> list[str]:
        """Those that have been seen so far, beside this torch or another."""
        released = self.bench.torch.uploaded if self.bench else None
        seen = self.sources.hollow.items()
        return [
            version for (each, version), at in seen if each == name and is_earlier(at, released, 30 * DAY_S)
        ]

    def _asked(self, packages: Mapping[str, Locked]) -> list[Locked]:
        return [packages[name] for name in sorted({need.name or "" for need in self.needs} & packages.keys())]

    @property
    def _imports(self) -> ImportCheck:
        return ImportCheck(self.releases, self.sources)

    @property
    def _paired(self) -> Mapping[str, Locked]:
        return self.bench.paired if self.bench else {}

    def _outgrown_torch(self, outgrown: Sequence[Outgrown]) -> NoSetError | None:
        """Only another build can bring an earlier torch or companion."""
        for each in (each for each in outgrown if each.provider.name in self._paired):
            self.lessons.released[each.user.name] = each.last.uploaded
            fault = Fault(each.user.name, each.user.version or "", "torch", each.reason)
            return NoSetError(str(fault), RELAX_HINT, [fault])
        return None

    def _wish(
        self, packages: Mapping[str, Locked], faults: Sequence[Fault], outgrown: Sequence[Outgrown]
    ) -> bool:
        """True when there are new wishes."""
        known, moves = self.lessons.wishes, self.lessons.pins.moves
        wishes = list(wishes_for(self.needs, packages, faults))
        if "packaging" not in packages:
            user = next(self._imports.importing("packaging", self._asked(packages)), None)
            if user:
                wishes.append(Wish("packaging", "packaging", f"{user.name} imports it without requiring it"))
        for each in outgrown:
            untried = remedies(each, may_rise=moves.get(each.user.name) is Move.UP)
            wishes += [
                wish for wish in untried if wish.requirement not in known and wish.name not in self._paired
            ][:1]
        new = {wish.requirement: wish for wish in wishes if wish.requirement not in known}
        known.update(new)
        return bool(new)

    def _setback(self, before: Mapping[str, Locked], after: Mapping[str, Locked]) -> NoSetError | None:
        """Raises it for a package that went back years: so old a release is no answer to the request."""

        def fell(by_s: float) -> list[Need]:
            both = ((need, need.name or "") for need in self.needs if need.name in before.keys() & after)
            return [
                need for need, name in both if is_earlier(after[name].uploaded, before[name].uploaded, by_s)
            ]

        faults = list(self.lessons.faults.values())
        for name in (need.name or "" for need in fell(ANCIENT_S) if faults and not need.is_capped):
            why = f"{name} would go back years, to {after[name].version}, since {faults[0]}"
            raise NoSetError(why, self._hint(faults), faults)
        avoidable = [fault for fault in faults if not fault.is_of_machine and fault.kind != "numpy"]
        moved = [
            each
            for each in avoidable
            if each.package in self.lessons.pins.moves
            and (each.package, each.version) not in self.sources.hollow
        ]
        avoidable = avoidable if fell(ANCIENT_S / 2) else moved
        if avoidable:
            return NoSetError("; ".join(map(str, avoidable)), self._hint(avoidable), avoidable)
        return None

    def _hint(self, faults: Sequence[Fault]) -> str:
        """A package, or an extra, that is named for one CUDA often has a twin for torch's."""
        major = numbers(self.bench.cuda or "")[:1] if self.bench else ()
        named = [cuda_in_name(fault.package) for fault in faults]
        for need in self.needs if major else ():
            asked = replace(need, versions="").text
            if cuda_in_name(asked) in set(named) - {None, major[0]}:
                return f"ask for {for_cuda(asked, major[0])} in place of {asked}, if its makers publish that"
        return RELAX_HINT

    def resolved(self) -> list[Locked]:
        """A set that meets the requirements, as far as their metadata goes."""
        for _ in range(_MOST_ROUNDS):
            problem = self._problem()
            try:
                packages = resolve(self.tools, problem)
            except UnreadSourceError as error:
                if not self.sources.presume(error.name, error.version):
                    raise
            except UnsatisfiableError as error:
                if re.search("wheels|Python", error.said):
                    self.lacking_wheels()
                if not self._give_way(error):
                    raise self._no_set(error) from None
            else:
                lessons = [self._look_closer(package) for package in packages]
                if not any(lessons) and self._problem() == problem:
                    return [self.sources.completed(package, self.settings) for package in packages]
        raise self._no_set(TorchupError(f"uv found no set in {_MOST_ROUNDS} tries", RELAX_HINT))

    def _problem(self) -> Resolvable:
        base, lessons, settings = self.base, self.lessons, self.settings
        every = self.sources.expanded(need for need in self.needs if need.name not in lessons.left_out)
        needs = [need for need in map(lessons.pins.applied, every) if need]
        unread = [need for need in needs if need.is_source and not self.sources.stands_in(need)]
        named = [need for need in needs if not need.is_source]
        binary = sorted(
            {*lessons.wheels_only, *settings.only_binary} - {*lessons.from_source, *settings.no_binary}
        )
        return replace(
            base,
            requirements=(
                *(need.text for need in (*named, *unread) if not lessons.pins.rises(need)),
                *base.requirements,
                *(wish.requirement for wish in lessons.wishes.values() if wish),
            ),
            present=tuple(each for each in base.present if each.name not in lessons.replaced),
            lowest=tuple(need.text for need in named if lessons.pins.rises(need)),
            fixed=(*base.fixed, *self.sources.stand_ins(needs)),
            constraints=(
                *base.constraints,
                *(need.text for need in map(lessons.pins.applied, settings.constraints) if need),
                *(line for lines in lessons.constraints.values() for line in lines),
            ),
            overrides=tuple(need.text for need in settings.overrides),
            known=tuple(self._for_this_cuda(each) for each in self.sources.known.values()),
            flags=(
                *(word for name in binary for word in ("--only-binary", name)),
                *(word for name in settings.no_binary for word in ("--no-binary", name)),
                *(("--prerelease", "allow") if settings.prereleases else ()),
            ),
            may_build=bool(unread),
            build_constraints=self.sources.build_constraints if unread else (),
        )

    def _for_this_cuda(self, source: Installed) -> Installed:
        """A source release names the CUDA of the machine that packed it. Built here, it will name torch's."""
        major = numbers(self.bench.cuda or "")[:1] if self.bench else ()
        lines = (
            str(each).replace(each.name, for_cuda(each.name, major[0]), 1) if major else str(each)
            for each in source.requirements()
        )
        return replace(source, requires=tuple(lines))

    def _look_closer(self, package: Locked) -> bool:
        """True when something was learnt that calls for another resolution."""
        if "sdist" in package.entry:
            if any(need.name == package.name and need.is_capped for need in self.needs):
                self.lacking_wheels()
            return self._prefer_wheels(package) or self.sources.inspect(package)
        is_asked = any(need.name == package.name and not need.versions for need in self.needs)
        if is_asked and package.wheel and is_placeholder(package) and self._newest(package):
            self._exclude(
                package,
                Fault(package.name, package.version or "", "system", "is a placeholder", too_old=True),
            )
            return True
        return False

    def _prefer_wheels(self, package: Locked) -> bool:
        name, lessons = package.name, self.lessons
        if name in (*lessons.wheels_only, *lessons.from_source, *self.settings.no_binary):
            return False
        dated = package if package.uploaded else replace(package, uploaded=time.time())
        if any(map(is_compiled, self.releases.recent(dated))):
            lessons.wheels_only.add(name)
        return name in lessons.wheels_only

    def _give_way(self, error: UnsatisfiableError) -> bool:
        """Give up the least that may help: a wish, a pin, one of conda's names, then our own preferences."""
        lessons = self.lessons
        for wish in (
            wish for wish in reversed(lessons.wishes.values()) if wish and error.mentions(wish.name)
        ):
            lessons.wishes[wish.requirement] = None
            return True
        needs = self.sources.expanded(self.needs)
        condas = {need.name or "" for need in needs if need.from_conda} - lessons.left_out
        absent = {name for name in condas if error.lacks(name)}
        known = {name: str(fault) for name, fault in lessons.faults.items()}
        if self.relax and lessons.pins.loosen((*needs, *self.settings.constraints), error, known):
            return True
        if absent:
            lessons.left_out |= absent
            return True
        for name, lines in lessons.constraints.items():
            if _NUMPY_1 in lines and error.mentions("numpy"):
                lines[:] = [f"{name}>{lessons.faults[name].version}"]
                return True
        wheelless = {name for name in lessons.wheels_only if error.mentions(name)} - lessons.from_source
        wheelless -= set(lessons.faults)
        if "usable wheels" in error.said and wheelless and (self.relax or not self._may_relax_later):
            lessons.from_source |= wheelless
            return True
        return False

    @property
    def _may_relax_later(self) -> bool:
        return any(need.relaxable for need in self.needs)

    def _weighed(self, fault: Fault) -> Fault:
        """A package that another brought along still imports without kernels for this GPU."""
        is_asked = any(need.name == fault.package for need in self.needs)
        return fault._replace(fatal=False) if fault.kind == "kernels" and not is_asked else fault

    def _exclude(self, package: Locked, fault: Fault) -> None:
        name, lessons = package.name, self.lessons
        if not (package.wheel or package.entry) and name not in lessons.replaced:
            # It is the installed copy that fails, perhaps built for the last torch.
            lessons.replaced.add(name)
            return
        is_first = lessons.faults.setdefault(name, fault) is fault
        lessons.last_faults[name] = fault
        lessons.released.setdefault(name, package.uploaded)
        lines = lessons.constraints.setdefault(name, [])
        torch_released = self.bench.torch.uploaded if self.bench else None
        if fault.kind == "numpy" and is_first:
            lines.append(_NUMPY_1)
            return
        lessons.wheels_only.update([] if package.compiles else [name])
        known = len(lines)
        if cuda_in_name(name) and fault.kind in ("driver", "cuda", "overlap"):
            lines.append(f"{name}<0")
        elif (
            fault.too_old
            or fault.kind == "numpy"
            or (fault.kind == "torch" and is_earlier(package.uploaded, torch_released, 30 * DAY_S))
        ):
            lines.append(f"{name}>{version_of(fault.version).public}")
            lines += [f"{name}!={version}" for version in self._hollow(name)]
        else:
            lines += [f"{name}!={fault.version}", *self._older_that_fail(package, fault)]
        if fault.is_of_machine:
            lessons.lasting.setdefault(name, []).extend(lines[known:])

    def _older_that_fail(self, package: Locked, first: Fault) -> Iterator[str]:
        """Reading a wheel is quicker than asking uv again. The way down ends before it leads years back."""
        assert self.bench is not None
        name, version = package.name, version_of(package.version or "0")
        oldest = package.version
        if not any(need.name == name and need.versions.startswith("==") for need in self.needs):
            files = self.releases.recent(replace(package, uploaded=self.lessons.released[name]))
            older = [file for file in files if version_of(file.version) < version][:_MOST_OLDER_RELEASES]
            # One without binaries has no faults, and is no stand-in for one that has them.
            compiled = [file for file in older if is_compiled(file)]
            oldest = compiled[-1].version if compiled else oldest
            for file in compiled:
                fault = self.bench.fatal_fault(Locked.of(file))
                if fault is None or fault.kind == "numpy" or fault.is_of_machine != first.is_of_machine:
                    break
                yield f"{name}!={file.version}"
                if fault.too_old:
                    oldest = file.version
                    break
            yield f"{name}>={version_of(oldest or '0').public}"

    def _no_set(self, error: TorchupError) -> TorchupError:
        """Our exclusions mean nothing to the user, so the faults behind them stand in for uv's account."""
        origins = {need.name: need for need in self.needs if need.origin != "--with"}
        first, last = self.lessons.faults, self.lessons.last_faults
        faults = [*first.values(), *(each for name, each in last.items() if each.kind != first[name].kind)]
        if isinstance(error, UnsatisfiableError):
            faults = [fault for fault in faults if error.mentions(fault.package)] or faults
            blamed = [
                f"{need.text} ({need.origin})"
                for name, need in origins.items()
                if error.mentions(name or "?")
            ]
            if blamed and not faults:
                return NoSetError(f"{', '.join(blamed)} cannot be met: {error.cause}", RELAX_HINT)
        lines = [
            f"{each}" + (f" ({origins[each.package].origin})" if each.package in origins else "")
            for each in faults
        ]
        return (
            NoSetError("; ".join(lines), self._hint(faults), faults)
            if lines
            else NoSetError(error.message, error.hint)
        )

    def _newest(self, package: Locked) -> Locked | None:
        """For any platform, if that is not this one."""
        newest = max(
            self.releases.anywhere(package.name), key=lambda file: version_of(file.version), default=None
        )
        return (
            Locked.of(newest)
            if newest and version_of(newest.version) > version_of(package.version or "0")
            else None
        )

    def _conclude(
        self, packages: list[Locked], lesser: Sequence[Fault], outgrown: Sequence[Outgrown]
    ) -> Settled:
        lessons = self.lessons
        versions = {each.name: each.version for each in packages if each.version}
        needs = (
            *self.sources.expanded(self.needs),
            *(each for each in self.settings.constraints if each.name in versions),
        )
        changes = tuple(lessons.pins.changes(needs, versions))
        moved = {change.name for change in changes}
        notes = [
            f"numpy {versions.get('numpy')} was chosen, since {fault}"
            if versions[name] == fault.version
            else f"{name} {versions[name]} was chosen, since {fault}"
            for name, fault in lessons.faults.items()
            if name in versions
            and name not in moved
            and (versions[name] != fault.version or fault.kind == "numpy")
        ]
        notes += [
            f"{name} is kept out, since {fault}"
            for name, fault in lessons.faults.items()
            if name not in versions
        ]
        wished = {wish.name: wish.why for wish in lessons.wishes.values() if wish}
        notes += [f"{name} {versions.get(name)} was chosen, since {why}" for name, why in wished.items()]
        notes += [f"{each}; the last that had it is {each.last.version}" for each in outgrown]
        last = {leader for leader, _ in twins(self.needs, lesser)}
        packages = [replace(each, goes_last=each.name in last) for each in packages]
        notes += [note for package in packages for note in self._remarks(package)]
        notes += [
            f"{name} is left out: it is a conda package that PyPI lacks" for name in sorted(lessons.left_out)
        ]
        notes += [*self.sources.notes, *map(str, lesser)]
        if self.bench and self.bench.unread:
            names = ", ".join(sorted(self.bench.unread))
            notes.append(f"the binaries of {names} could not be read from afar, so they were not judged")
        faulty = ("numpy" if fault.kind == "numpy" else name for name, fault in lessons.faults.items())
        held = {name: versions[name] for name in (*faulty, *wished) if name in versions}
        return Settled(packages, changes, tuple(dict.fromkeys(notes)), lessons.replaced, held)

    def _remarks(self, package: Locked) -> Iterator[str]:
        if package.compiles:
            yield f"{package.name} has no wheel here, and is built against torch once that is installed"
        elif package.name in self.lessons.from_source and package.entry:
            yield f"{package.name} {package.version} has no wheel for this Python, so it is compiled"
        capped = [need.is_capped for need in self.needs if need.name == package.name]
        is_held = package.name == "numpy" and _NUMPY_1 in self.base.requirements
        is_free = capped and not (any(capped) or is_held or package.name in self.lessons.faults)
        is_old = is_earlier(package.uploaded, time.time(), ANCIENT_S)
        newest = self._newest(package) if is_free and is_old else None
        if newest and is_earlier(package.uploaded, newest.uploaded, ANCIENT_S):
            why = self._why_not(package)
            yield f"{package.name} {package.version} is years older than {newest.version}: {why}"

    def _check_hashes(self, packages: Sequence[Locked]) -> None:
        wheels = {each.name: each.wheel for each in packages if each.wheel and each.wheel.sha256}
        for need in filter(None, map(self.lessons.pins.applied, self.needs)):
            wheel = wheels.get(need.name or "")
            if wheel and need.hashes and f"sha256:{wheel.sha256}" not in need.hashes:
                message = f"{wheel.filename} has none of the hashes that {need.origin} gives"
                raise TorchupError(message, "add the hash of this platform's wheel, or check the index")

    def _why_not(self, package: Locked) -> str:
        """Why no later release was taken."""
        problem = self._problem()
        later = (*problem.constraints, f"{package.name}>{version_of(package.version or '0').public}")
        try:
            resolve(self.tools, replace(problem, constraints=later))
        except UnsatisfiableError as error:
            faults = [str(fault) for name, fault in self.lessons.faults.items() if error.mentions(name)]
            return f"later ones need what cannot load ({faults[0]})" if faults else error.cause
        except UnreadSourceError:
            return "later ones have no wheel for this Python and platform"
        return "a later one would hold other packages back"
