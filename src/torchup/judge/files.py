"""The libraries and modules of one package: at an address, in a wheel on disk, or installed."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Callable, NamedTuple, cast

from torchup.binary.span import ReadAt, Span, open_span
from torchup.judge.imports import Modules
from torchup.system.files import text_of

if TYPE_CHECKING:
    from torchup.binary.wheel import Wheel
    from torchup.indexes.http import Client

_LONGEST_READ_AHEAD_BYTES = 4 << 20
_SMALL_WHEEL_BYTES = 16 << 20


class LibraryFile(NamedTuple):
    path: str
    """From site-packages."""
    size_bytes: int
    cost_bytes: int = 0
    """What reading all of it would fetch."""
    checksum: int = 0


class Files(NamedTuple):
    libraries: Sequence[LibraryFile]
    metadata: str
    open: Callable[[str], Span]
    built: tuple[int, ...] | None = None
    """The year and month of its newest library."""


def is_shared_library(path: str) -> bool:
    _, dot, version = path.rpartition("/")[2].rpartition(".so")
    return bool(dot) and not version.strip(".0123456789")


@contextmanager
def _wheel_at(client: Client, url: str, whole_below_bytes: int = 0) -> Iterator[Wheel]:
    """A remote wheel is read through range requests."""
    from torchup.binary.wheel import Wheel
    from torchup.indexes.http import RemoteFile, local_path

    if path := local_path(url):
        with open_span(path) as span:
            yield Wheel(span)
        return
    with RemoteFile(client, url) as stream:
        remote = Span.of_stream(url.rpartition("/")[2].partition("?")[0], cast("IO[bytes]", stream))
        if remote.size < whole_below_bytes:
            yield Wheel(Span.of_bytes(remote.name, remote.peek(0, remote.size)))
        else:
            yield Wheel(Span(remote.name, remote.size, _reading_ahead(remote)))


@contextmanager
def wheel_modules(client: Client, url: str, *, whole: bool = False) -> Iterator[Modules]:
    """``whole`` fetches a small wheel at once, for reading many of its files."""
    with _wheel_at(client, url, whole * _SMALL_WHEEL_BYTES) as wheel:
        names = {_installed_path(name): name for name in wheel.by_name}
        yield Modules(names, cache(lambda path: wheel.text(names[path]) or ""))


@contextmanager
def wheel_files(client: Client, url: str) -> Iterator[Files]:
    is_remote = url.startswith("http")
    with _wheel_at(client, url) as wheel:
        members = {_installed_path(each.name): each for each in wheel.members if is_shared_library(each.name)}
        yield Files(
            [
                LibraryFile(name, each.size, each.packed_size * is_remote, each.crc)
                for name, each in members.items()
            ],
            wheel.text(f"{wheel.dist_info}/METADATA") or "",
            lambda name: wheel.open(members[name]),
            max((each.date_time[:2] for each in members.values()), default=None),
        )


def _installed_path(member: str) -> str:
    top, _, rest = member.partition("/")
    return (
        rest.partition("/")[2]
        if top.endswith(".data") and rest.startswith(("purelib", "platlib"))
        else member
    )


def _reading_ahead(remote: Span) -> ReadAt:
    """Each read that continues the last one fetches twice as much, so a long stream takes few requests."""
    start, held = 0, b""

    def read_at(offset: int, length: int) -> bytes:
        nonlocal start, held
        end = start + len(held)
        if not start <= offset <= end:
            start, held = offset, remote.peek(offset, length)
        elif offset + length > end:
            ahead = max(offset + length - end, min(2 * len(held), _LONGEST_READ_AHEAD_BYTES))
            start, held = offset, held[offset - start :] + remote.peek(end, ahead)
        return held[offset - start : offset - start + length]

    return read_at


@contextmanager
def installed_files(metadata: Path, libraries: Sequence[Path]) -> Iterator[Files]:
    """``metadata`` is the package's dist-info folder."""
    site, entries = metadata.parent, []
    for path in libraries:
        with suppress(OSError):
            entries.append(LibraryFile(os.path.relpath(path, site), path.stat().st_size))
    with ExitStack() as stack:
        yield Files(
            [each for each in entries if is_shared_library(each.path)],
            text_of(metadata / "METADATA"),
            lambda name: stack.enter_context(open_span(site / name)),
        )
