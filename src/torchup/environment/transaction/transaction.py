"""One command's turn at an environment, and the ways in which it may change it."""

from __future__ import annotations

import errno
import os
import shlex
import shutil
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from torchup.environment.distributions import name_of_folder
from torchup.environment.transaction import trees
from torchup.environment.transaction.claims import holders, turn
from torchup.environment.transaction.journal import ChangeJournal
from torchup.environment.transaction.ownership import metadata_in, paths_to_remove, sites_of
from torchup.environment.transaction.snapshot import added_since, snapshot_of, take_snapshot
from torchup.environment.transaction.state import CHANGE, NEW, STATE_FOLDER, TRASH, TURN, UNDO
from torchup.environment.transaction.workspace import folders_kept_if_used
from torchup.system.errors import TorchupError
from torchup.system.files import names_in
from torchup.system.progress import SILENT, Progress

_open: dict[tuple[int, Path], Transaction] = {}


@contextmanager
def changing(prefix: Path, progress: Progress = SILENT) -> Iterator[Transaction]:
    """Wait for the turn and undo what a killed command left. The block's changes stay only if it succeeds.

    A block inside another, on the same environment, is part of the outer one's change.
    """
    key = (threading.get_ident(), Path(os.path.realpath(prefix)))
    if key in _open:
        with _open[key].part():
            yield _open[key]
        return
    state = key[1] / STATE_FOLDER
    with ExitStack() as stack:
        stack.enter_context(folders_kept_if_used(state))
        stack.callback(_remove_if_empty, state)
        try:
            own: Path | OSError = stack.enter_context(turn(state, TURN, progress))
        except OSError as error:
            own = error  # a command that turns out to change nothing still works
        transaction = _open[key] = Transaction(key[1], own, progress)
        stack.callback(_open.pop, key)
        transaction.recover()
        with transaction.part():
            yield transaction
            transaction.commit()


def transaction_on(prefix: Path) -> Transaction:
    """The one that a caller has opened with ``changing``."""
    return _open[threading.get_ident(), Path(os.path.realpath(prefix))]


def about_to_write(path: Path) -> None:
    """``keep`` the file, if it is in an environment that this thread is changing."""
    for folder in path.parents:
        if transaction := _open.get((threading.get_ident(), Path(os.path.realpath(folder)))):
            transaction.keep(path)
            return


def tidy(prefix: Path) -> None:
    """Remove what a killed command left beside an environment that is whole."""
    state = prefix / STATE_FOLDER
    names = {name.partition(".")[0] for name in names_in(state)}
    if names & {NEW, TRASH, TURN} and CHANGE not in names and not holders(state, TURN):
        with changing(prefix):
            pass


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


class Transaction:
    def __init__(self, prefix: Path, own_claim: Path | OSError, progress: Progress) -> None:
        self.prefix, self._claim, self._progress = prefix, own_claim, progress
        self._state = prefix / STATE_FOLDER
        self._journal = ChangeJournal(prefix, self._state / CHANGE)
        self._depth = 0
        self._was_undone = False
        self.recovered = False
        """Whether an earlier command's unfinished change was undone."""

    # Changing

    def stage(self) -> Path:
        """An empty folder, laid out as the environment is, for what ``put_in`` is to move in."""
        self._check_turn()
        trees.delete(self._state / NEW)
        (self._state / NEW).mkdir()
        if (self.prefix / "lib64").is_symlink():  # Red Hat's Pythons install into both
            (self._state / NEW / "lib").mkdir()
            (self._state / NEW / "lib64").symlink_to("lib")
        return self._state / NEW

    def put_in(self, removing: Collection[str] = ()) -> None:
        """Move in what is staged, in place of the other versions of its packages, and remove some more."""
        self._check_turn()
        stage = self._state / NEW
        incoming = [self.prefix / path.relative_to(stage) for path in metadata_in(stage)]
        if incoming or removing:
            names = {*removing, *map(name_of_folder, incoming)}
            going = [path for path in metadata_in(self.prefix) if name_of_folder(path) in names]
            tops = (path for site in sites_of(stage) for path in site.glob("*/__init__.py"))
            replaced = [str(self._resolved(self.prefix / path.relative_to(stage))) for path in tops]
            relative = (self._journal.relative(self._resolved(path)) for path in incoming)
            self._journal.append([["packages", *relative]])
            self.set_aside(*paths_to_remove(self.prefix, going, replaced))
        staged = (stage / name for name in names_in(stage) if name != ".lock")
        tops_staged = [path for path in staged if not (path.name == "lib64" and path.is_symlink())]
        self._move_in([pair for path in tops_staged for pair in _pairs(path, self.prefix / path.name)])
        trees.delete(stage)

    def replace_files(self, new_files: dict[Path, Path]) -> None:
        """Move each file over the path that is its key, which is never missing meanwhile."""
        self._check_turn()
        for target in new_files:
            trees.remove_partial_writes(target)
        self._move_in([(source, target) for target, source in new_files.items()])

    def set_aside(self, *paths: Path) -> None:
        self._check_turn()
        present = [path for path in paths if os.path.lexists(path)]
        for path, saved in zip(present, self._journal.places_for_old(present)):
            trees.move(path, saved)

    def keep(self, path: Path) -> None:
        """Before the caller replaces this small file, or creates something here."""
        self._check_turn()
        path = self._resolved(path)
        if os.path.lexists(path):
            trees.copy(path, *self._journal.places_for_old([path]))
        else:
            self._journal.note_new([path])

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around a program that cannot be staged, like conda. It must replace files, not rewrite them.

        Afterwards the journal holds just the differences. Nothing else may use the transaction meanwhile.
        """
        self._check_turn()
        journal = self._journal
        (saved,) = journal.places_for_old([self.prefix])
        take_snapshot(self.prefix, saved)
        yield
        self._check_turn()
        journal.note_new(added_since(self.prefix, saved))
        journal.append([journal.present_packages()])
        snapshot_of(saved).rename(saved)
        trees.drop_unchanged(saved, self.prefix)

    @contextmanager
    def creating(self) -> Iterator[None]:
        """Around making the environment. Once that is through, a later kill or ``undo`` leaves it empty."""
        self._check_turn()
        take_snapshot(self.prefix, *self._journal.places_for_old([self.prefix]))
        yield
        if (self.prefix / "pyvenv.cfg").exists():
            self._journal.append([["made"]])

    def _move_in(self, pairs: list[tuple[Path, Path]]) -> None:
        taken = [target for _, target in pairs if os.path.lexists(target)]
        for target, saved in zip(taken, self._journal.places_for_old(taken)):
            (trees.move if trees.is_folder(target) else trees.link_or_copy)(target, saved)
        self._journal.note_new(sorted({target for _, target in pairs} - set(taken)))
        for source, target in pairs:
            trees.move(source, target)

    def _resolved(self, path: Path) -> Path:
        return Path(os.path.realpath(path.parent), path.name)

    # Ending

    @contextmanager
    def part(self) -> Iterator[None]:
        """A stretch of the change, which is undone if it raises."""
        start = self._journal.size
        self._depth += 1
        try:
            yield
        except BaseException as error:
            self._was_undone |= self._journal.size != start
            if self._has_turn():
                self._reverse(min(start, self._journal.size), leaving=start)
            if self._was_undone and self._depth == 1 and self._has_turn():
                self._progress.note(f"note: the change was undone, so {self.prefix} is as it was")
            if isinstance(error, OSError) and self._depth == 1 and self._is_about_files(error):
                raise self._failure(error) from None
            raise
        finally:
            self._depth -= 1

    def commit(self) -> None:
        """Make the changes so far stay. Inside another block, that is left to the outer one."""
        if self._depth > 1 or isinstance(self._claim, OSError):
            return
        self._was_undone = False
        self._check_turn()
        if self._journal.moves_packages:
            (self._journal.folder / "conda").write_text(self._conda_packages())
            self._discard(UNDO)
            self._journal.folder.rename(self._state / UNDO)
        self._discard(CHANGE)
        self._sweep()

    def recover(self) -> None:
        if self._journal.folder.exists():
            self._check_turn()
            with self._progress.task("Undoing an earlier change, which was not finished"):
                self._reverse(self._journal.after_creation)
            self.recovered = True
        elif self._has_turn():
            self._sweep()

    def undo(self) -> bool:
        """Reverse the open change, or else the last one that moved packages. False if there is neither."""
        last = ChangeJournal(self.prefix, self._state / UNDO)
        if not self._journal.size and not last.size:
            return False
        self._check_turn()
        if not self._journal.size:
            ran_conda = (self.prefix / "conda-meta").is_dir() and any(
                each[1] == "." for each in last.of_kind("old")
            )
            if ran_conda and (last.folder / "conda").read_text() != self._conda_packages():
                hint = "use conda's own history: conda list --revisions, then conda install --revision N"
                raise TorchupError(f"conda has changed {self.prefix} since torchup's last change", hint)
            last.folder.rename(self._journal.folder)
        self._reverse(self._journal.after_creation)
        return True

    def _reverse(self, down_to: int, leaving: int = 0) -> None:
        """With nothing ``leaving``, the change is over."""
        try:
            shutil.rmtree(self._state / NEW, ignore_errors=True)
            self._journal.reverse(down_to)
            if not leaving:
                self._discard(CHANGE)
                self._sweep()
        except OSError as error:
            place = shlex.quote(str(self.prefix))
            raise TorchupError(
                f"{self.prefix} is unfinished: cannot restore {error.filename}: {error.strerror}",
                f"mend that, then run: torchup install --undo --env {place}",
            ) from None

    def _discard(self, name: str) -> None:
        """One rename, since half a deleted journal would be reversed by the next command."""
        if (self._state / name).exists():
            (self._state / name).rename(self._state / f"{TRASH}.{os.urandom(4).hex()}")

    def _sweep(self) -> None:
        """NFS keeps the files that a running job has open, so what will not go waits for the next time."""
        for name in names_in(self._state):
            if name.partition(".")[0] in (NEW, TRASH):
                shutil.rmtree(self._state / name, ignore_errors=True)

    def _conda_packages(self) -> str:
        return ascii([name for name in names_in(self.prefix / "conda-meta") if name.endswith(".json")])

    def _has_turn(self) -> bool:
        return isinstance(self._claim, Path) and self._claim.exists()

    def _check_turn(self) -> None:
        if isinstance(self._claim, OSError):
            hint = "free some space" if _is_full(self._claim) else "use an environment of your own"
            raise TorchupError(f"cannot write in {self.prefix}: {self._claim.strerror}", hint)
        if not self._has_turn():
            message = f"another torchup took over {self.prefix} while this one was stopped"
            raise TorchupError(message, "run the same command again")

    def _is_about_files(self, error: OSError) -> bool:
        return _is_full(error) or error.errno == errno.EIO or error.filename is not None

    def _failure(self, error: OSError) -> TorchupError:
        hint = "check permissions, free space and quota, then run the same command again"
        if _is_full(error) and (self._state / UNDO).exists():
            hint += f"; {self._state / UNDO} is kept only for --undo, and may be deleted"
        return TorchupError(f"cannot write in {error.filename or self.prefix}: {error.strerror}", hint)


def _is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _pairs(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """The topmost staged paths that are not folders of the environment already, each with its place."""
    if trees.is_folder(source) and target.is_dir():
        for child in sorted(source.iterdir()):
            yield from _pairs(child, target / child.name)
    else:
        yield source, target
