"""A study's folder. New files are finished out of sight, and then take the place of the old ones all or not at all."""

import itertools
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from featurekit.storage import file_digest, read_record, safe_name, write_error, write_record
from featurekit.study.history import EARLIER, RESULTS, same_content

_MODEL = "model"
_LEDGER = ".written"  # the study's files in a folder, with their digests; whatever else lies there is the user's


class StudyFolder:
    """A study's folder while it is being written. Use it through `open_output`.

    `work` holds checkpoints, and `staged` the new files until they are published.
    """

    def __init__(self, out: Path, folder: Path) -> None:
        self.out = out
        self.folder = folder
        self.work = folder / ".work"
        self._journal = self.work / "moves"
        self.work.mkdir(exist_ok=True)
        self._undo_moves()
        for stale in self.work.glob("staged-*"):
            shutil.rmtree(stale, ignore_errors=True)
        self.staged = self.work / f"staged-{secrets.token_hex(4)}"  # a stale one may be held open, and still there
        self.staged.mkdir()

    def publish(self) -> None:
        """Put the staged files in place. An earlier study moves, whole, to earlier-1, earlier-2, ...

        It is only replaced if it says the same, and none of its files, such as the manuscript, has been worked on.
        """
        new_names = self._staged_names()
        earlier_digests, earlier_names = read_record(self.folder / _LEDGER) or ({}, [])
        files = [name for name in new_names if name != _MODEL]
        write_record(self.staged / _LEDGER, {name: _digest(self.staged / name) for name in files}, files)
        of_a_study = [_MODEL] if RESULTS in earlier_names else []  # which must go even if the new study saves none
        old_names = [name for name in {*earlier_names, *new_names, *of_a_study} if (self.folder / name).exists()]
        written = [name for name in old_names if name in earlier_digests]
        edited = any(not np.array_equal(_digest(self.folder / name), earlier_digests[name]) for name in written)
        if not edited and all(same_content(self.folder / name, self.staged / name) for name in old_names):
            aside = self.staged / ".replaced"
        else:
            folders = (self.folder / f"{EARLIER}{number}" for number in itertools.count(1))
            aside = next(folder for folder in folders if not folder.exists())
        if (self.folder / _LEDGER).exists():
            old_names.append(_LEDGER)
        # results.json leaves first and arrives last, so that it always stands for a whole set.
        leaving = sorted(old_names, key=lambda name: name != RESULTS)
        arriving = sorted([*new_names, _LEDGER], key=lambda name: name == RESULTS)
        moves = [(self.folder / name, aside / name) for name in leaving]
        moves += [(self.staged / name, self.folder / name) for name in arriving]
        self._move_all(moves)
        shutil.rmtree(self.work, ignore_errors=True)

    def _staged_names(self) -> list[str]:
        """Every file, but the model's folder as one."""
        files = (path.relative_to(self.staged) for path in self.staged.rglob("*") if path.is_file())
        return sorted({_MODEL if file.parts[0] == _MODEL else file.as_posix() for file in files})

    def _move_all(self, moves: list[tuple[Path, Path]]) -> None:
        """Move files, all or none. One that is open in Excel cannot be moved, and then a journal undoes the rest."""
        write_record(self._journal, {}, [[path.relative_to(self.folder).as_posix() for path in move] for move in moves])
        try:
            for source, target in moves:
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
        except BaseException:
            self._undo_moves()
            raise
        self._journal.unlink()

    def _undo_moves(self) -> None:
        moves = (read_record(self._journal) or ({}, []))[1]
        for number in reversed(range(len(moves))):
            source, target = (self.folder / name for name in moves[number])
            if target.exists() and not source.exists():
                target.replace(source)
                write_record(self._journal, {}, moves[:number])
            if moves[number][1].startswith(EARLIER):
                with suppress(OSError):  # it is not empty yet
                    os.removedirs(target.parent)
        self._journal.unlink(missing_ok=True)


def _digest(path: Path) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(file_digest(path)), np.uint8)


@contextmanager
def open_output(out: str | os.PathLike[str], name: str = "") -> Iterator[StudyFolder]:
    """Open the folder `name` in `out` for one study at a time; a second waits.

    The lock ends with its process, however that ends.
    """
    folder = Path(out, name and safe_name(name))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            yield StudyFolder(Path(out), folder)
    except OSError as error:
        raise write_error(Path(error.filename or folder), error) from error
