"""The packages on an import path and in a conda prefix, from the records that installers leave."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from torchup.binary.record import parse_record
from torchup.environment.distributions import Distribution, distributions_in
from torchup.environment.import_path import CondaPackage, Package, PathEntry, Recorded
from torchup.system.errors import UsageError
from torchup.system.files import names_in, text_of

MAX_RECORD_BYTES = 32_000_000
ABOUT_GPUS = re.compile(r"(?i)torch|cuda|nvidia|gpu|[-_]cu\d\d")
_LIBRARY_ROW = re.compile(r"\.(?:so|pyd|dll|dylib)\b")
_LIBRARY_NAME = re.compile(r"\.(so(\.\d+)*|pyd|dll|dylib)$")


def is_library(name: str) -> bool:
    return _LIBRARY_NAME.search(name) is not None


def is_about_gpus(package: Package) -> bool:
    """Whether its name, its requirements or its libraries' names speak of torch or of GPUs."""
    return bool(
        ABOUT_GPUS.search(
            " ".join(
                (package.name, *package.always_requires, *(each.path.name for each in package.libraries))
            )
        )
    )


def read_packages(path: Iterable[PathEntry]) -> tuple[Package, ...]:
    """In the order of the path, so a name's first record is the one in use."""
    return tuple(_package(found, entry) for entry in path for found in distributions_in(entry.folder))


def _package(found: Distribution, entry: PathEntry) -> Package:
    libraries = () if found.name == "torch" else tuple(_recorded_libraries(found.metadata))
    return Package(found.name, found.version, found.metadata, entry.origin, found.requires, libraries)


def _recorded_libraries(metadata: Path) -> list[Recorded]:
    text = text_of(metadata / "RECORD", MAX_RECORD_BYTES).replace("\0", "")
    lines = (line for line in text.splitlines() if ".py," not in line and _LIBRARY_ROW.search(line))
    try:
        rows = parse_record("\n".join(lines).encode(), "RECORD")
    except UsageError:
        return []
    return [
        Recorded(
            Path(os.path.normpath(metadata.parent / name)), digest, int(size) if size.isdecimal() else None
        )
        for name, (digest, size) in rows.items()
        if is_library(name)
    ]


def read_conda_packages(prefix: Path) -> tuple[CondaPackage, ...]:
    """From the records' names, which are name-version-build; their contents run to megabytes."""
    names = (name[: -len(".json")] for name in names_in(prefix / "conda-meta") if name.endswith(".json"))
    parts = (name.rsplit("-", 2) for name in names)
    return tuple(CondaPackage(*part) for part in parts if len(part) == 3)
