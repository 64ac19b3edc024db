"""What ``verify`` ran, and how it went."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from torchup.features.compare import Benchmark
from torchup.system.finding import Finding, has_error

Status = Literal["passed", "skipped", "wrong", "failed", "crashed", "timed-out"]


@dataclass(frozen=True)
class LoadedTorch:
    version: str
    path: str
    python: str
    backend: str
    """cuda, rocm, xpu, mps or cpu."""
    cuda: str | None = None
    rocm: str | None = None
    cudnn: str | None = None
    architectures: tuple[str, ...] = ()
    pruned_for: tuple[str, ...] = ()
    """The compute capabilities that ``prune`` kept. ``architectures`` is torch's list from before that."""
    packages: Mapping[str, str] = field(default_factory=dict)
    """The versions of torchvision, torchaudio, Triton and NumPy, where installed."""


@dataclass(frozen=True)
class Device:
    id: str
    """As torch names it: "cuda:0", "xpu:1" or "mps"."""
    name: str | None = None
    architecture: str | None = None
    """Like "sm_90" or "gfx942"."""
    memory_bytes: int | None = None
    free_bytes: int | None = None


@dataclass(frozen=True)
class Check:
    name: str
    device: str
    status: Status
    detail: str = ""

    @property
    def faulty(self) -> bool:
        return self.status not in ("passed", "skipped")


@dataclass(frozen=True)
class PackageCheck:
    """The import of a compiled package, and of a well-known one also a kernel."""

    name: str
    version: str
    status: Status
    detail: str = ""
    kernel_on: str | None = None
    """The device on which a kernel of it was run."""

    @property
    def faulty(self) -> bool:
        return self.status not in ("passed", "skipped")


@dataclass(frozen=True)
class Verification:
    ok: bool
    """Whether no finding is an error."""
    env: Path
    torch: LoadedTorch | None
    """None when it does not import."""
    driver: str | None
    devices: tuple[Device, ...]
    """The GPUs that torch sees."""
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...]
    bench: Benchmark | None = None
    """The timings, if they were asked for and the checks passed."""
    packages: tuple[PackageCheck, ...] = ()

    def insisting_on(self, names: Collection[str | None]) -> Verification:
        """With an error, where it has only a warning, for any of these packages that does not load."""
        findings = tuple(
            replace(each, severity="error")
            if each.id == "package-cannot-load" and each.summary.split()[0] in names
            else each
            for each in self.findings
        )
        return replace(self, ok=not has_error(findings), findings=findings)
