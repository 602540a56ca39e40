"""Writing a file or a folder so that it appears whole, and replaces nothing but our own files.

An output is drafted in a hidden workspace beside its path, and then renamed:

    .draft-HOST-TOKEN.lock       locked for as long as the writer lives
    .draft-HOST-TOKEN/new/NAME   the draft
    .draft-HOST-TOKEN/old/NAME   the folder that it replaces, between the two renames
    .draft-HOST-TOKEN/owned      which files of that folder we wrote
"""

from __future__ import annotations

import json
import os
import secrets
import shutil
import socket
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from embedcache.errors import UsageError

__all__ = ["Output", "PathLike", "check_inputs", "user_cache"]

PathLike = str | os.PathLike[str]
Owned = Callable[[Path], Iterable[str] | None]

_THIS_HOST = f".draft-{zlib.crc32(socket.gethostname().encode()):08x}-"
_LOCKS = f".draft-{'[0-9a-f]' * 8}-{'[0-9a-f]' * 12}.lock"
_ABANDONED_SECONDS = 24 * 3600


def user_cache() -> Path:
    """The folder for what can be made again: file hashes and converted models."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "embedcache"


class Output:
    """A file or a folder that is about to be written. Make it before the work, to be refused early.

    Without `owned` it is a file. For a folder, `owned(folder)` lists the files that we wrote there,
    as relative paths, or gives None if the folder is not ours. `overwrite` replaces those files
    and keeps all others. The output may not replace any of `inputs`.

    With `numbered`, it takes the first free one of `name`, `name-2` and so on, and `path` then says
    which. `disposable` is for a file that can be made again, as an index can: the last writer wins.
    """

    def __init__(
        self,
        path: PathLike,
        overwrite: bool = False,
        inputs: Iterable[PathLike] = (),
        owned: Owned | None = None,
        *,
        numbered: bool = False,
        disposable: bool = False,
    ) -> None:
        self.path = Path(path)
        self._target = self.path.absolute() if numbered else self.path.resolve()
        self._owned, self._numbered, self._disposable = owned, numbered, disposable
        self._replaceable: dict[str, tuple[int, ...]] = {}
        _sweep(self._target.parent)
        if disposable:
            return
        if not numbered:
            check_inputs(path, inputs)
            self._check_existing(overwrite)
        parent = next(folder for folder in self._target.parents if folder.exists())
        if not (parent.is_dir() and os.access(parent, os.W_OK)):
            raise UsageError(f"{parent} is not a writable folder; choose another output.")

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield the path to write to, which becomes the output if the block succeeds.

        If someone else has written to the output's path since the `Output` was made, both are
        kept: theirs in place, and ours under the name that the `UsageError` gives.
        """
        with _workspace(self._target.parent) as workspace:
            draft = workspace / "new" / self._target.name
            (draft if self._owned else draft.parent).mkdir(parents=True)
            yield draft
            if self._disposable:
                os.replace(draft, self._target)
            elif self._numbered:
                self.path = self.path.with_name(_rename_to_free(draft, self._target).name)
            elif not (self._replace(draft, workspace) or _rename_if_free(draft, self._target)):
                kept = _rename_to_free(draft, self._target)
                raise UsageError(
                    f"{self.path} was changed meanwhile, or holds a file of yours under a name "
                    f"that we need, so it is left as it is. The new output is in {kept}."
                )

    def _check_existing(self, overwrite: bool) -> None:
        target = self._target
        if not target.exists():
            return
        if not (target.is_dir() if self._owned else target.is_file()):
            kind = "folder" if target.is_dir() else "file" if target.is_file() else "device or pipe"
            raise UsageError(f"{self.path} is a {kind}; choose another output.")
        if self._owned and not any(target.iterdir()):
            return
        self._replaceable = self._stamps()
        if not self._replaceable:
            raise UsageError(f"{self.path} holds other files; choose a new or empty folder.")
        if not overwrite:
            raise UsageError(f"{self.path} exists; choose another output, or pass --overwrite.")

    def _stamps(self) -> dict[str, tuple[int, ...]]:
        """Our files that are at the path now, each with what tells it from a later one."""
        names: Iterable[str] = ["."]
        if self._owned:
            names = (self._target.is_dir() and self._owned(self._target)) or ()
        stamps: dict[str, tuple[int, ...]] = {}
        for name in names:
            with suppress(FileNotFoundError, NotADirectoryError):
                stat = (self._target / name).lstat()
                stamps[Path(name).as_posix()] = stat.st_ino, stat.st_size, stat.st_mtime_ns
        return stamps

    def _replace(self, draft: Path, workspace: Path) -> bool:
        """Replace the output that was there at the start, if it still is."""
        if not self._replaceable:
            return False
        # Of two writers that may overwrite, the second must see what the first has done.
        with _locked_if_possible(user_cache() / "replacing.lock"):
            if self._stamps() != self._replaceable:
                return False
            shutil.copymode(self._target, draft)
            if not self._owned:
                os.replace(draft, self._target)
                return True
            others = _other_files(self._target, self._replaceable, draft)
            if any(_is_taken(name, draft) for name in others):
                return False
            (workspace / "owned").write_text(json.dumps(list(self._replaceable)))
            (workspace / "old").mkdir()
            self._target.rename(workspace / "old" / self._target.name)
            replaced = _rename_if_free(draft, self._target)
            _restore(workspace)
            return replaced


def check_inputs(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse an output that would replace an input, or a file inside one."""
    for source in inputs:
        given, target = Path(source).resolve(), Path(path).resolve()
        if given.is_relative_to(target) or (target.is_file() and target.is_relative_to(given)):
            raise UsageError(
                f"{path} would replace all or part of the input {source}; choose another output."
            )


def _rename_if_free(source: Path, target: Path) -> bool:
    """Rename in one step that fails if `target` is taken. An empty folder is not taken."""
    try:
        if source.is_file() and not source.is_symlink():
            _rename_file(source, target)
        else:
            with suppress(OSError):  # Windows renames over no folder, even an empty one.
                mode = target.stat().st_mode
                target.rmdir()
                source.chmod(mode)
            source.rename(target)
    except OSError:
        if not os.path.lexists(target):
            raise
        return False
    return True


def _rename_file(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # FAT and cloud drives have no links, so there the name is claimed first.
        target.touch(exist_ok=False)
        os.replace(source, target)
    else:
        source.unlink()


def _rename_to_free(source: Path, target: Path) -> Path:
    """Rename to the first free one of `name`, `name-2` and so on. A file keeps its ending."""
    stem, suffix = (target.name, "") if source.is_dir() else (target.stem, target.suffix)
    for number in count(2):
        if not os.path.lexists(target) and _rename_if_free(source, target):
            break
        target = target.with_name(f"{stem}-{number}{suffix}")
    return target


def _other_files(folder: Path, owned: Iterable[str], successor: Path) -> list[Path]:
    """What we did not write. A subfolder is one entry, unless we write into it too."""
    files = set(map(Path, owned))
    parents = {parent for file in files for parent in file.parents}

    def within(subfolder: Path) -> Iterator[Path]:
        for path in (folder / subfolder).iterdir():
            name = subfolder / path.name
            if not path.is_dir() or path.is_symlink():
                if name not in files:
                    yield name
            elif name in parents or (successor / name).is_dir():
                yield from within(name)
            else:
                yield name

    return list(within(Path()))


def _is_taken(name: Path, folder: Path) -> bool:
    return os.path.lexists(folder / name) or any((folder / up).is_file() for up in name.parents)


@contextmanager
def _locked_if_possible(path: Path) -> Iterator[None]:
    """Some network mounts have no locks. Nothing is swept there, and a rename still refuses."""
    import filelock

    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            stack.enter_context(filelock.FileLock(path, fallback_to_soft=False))
        yield


@contextmanager
def _workspace(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    workspace = parent / (_THIS_HOST + secrets.token_hex(6))
    lock = workspace.with_suffix(".lock")
    try:
        with _locked_if_possible(lock):
            workspace.mkdir()
            try:
                yield workspace
            finally:
                _clear(workspace)
    finally:
        if not workspace.exists():
            lock.unlink(missing_ok=True)


def _restore(workspace: Path) -> None:
    """Give back all of a replaced folder that is the user's, wherever the replacement stopped."""
    for old in list(workspace.glob("old/*")):
        target = workspace.parent / old.name
        if (workspace / "new" / old.name).exists():  # Nothing has replaced it.
            _rename_to_free(old, target)
            continue
        for name in _other_files(old, json.loads((workspace / "owned").read_bytes()), target):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            if not _is_same_file(old / name, target / name):  # A kill can leave it linked twice.
                _rename_to_free(old / name, target / name)
        old.parent.rename(workspace / "replaced")


def _is_same_file(first: Path, second: Path) -> bool:
    return os.path.lexists(second) and os.path.samestat(first.lstat(), second.lstat())


def _clear(workspace: Path) -> None:
    _restore(workspace)
    shutil.rmtree(workspace, ignore_errors=True)


def _sweep(parent: Path) -> None:
    """Clear the workspaces of killed writers. The system drops a lock when its holder dies."""
    import filelock

    with suppress(OSError):
        for lock in list(parent.glob(_LOCKS)):
            workspace = lock.with_suffix("")
            with suppress(OSError, NotImplementedError):  # A time-out too: its writer lives.
                # Another host's lock may not show here, and a new one may not be taken yet.
                is_telling = lock.name.startswith(_THIS_HOST) and workspace.exists()
                is_old = time.time() - lock.stat().st_mtime > _ABANDONED_SECONDS
                if (is_telling or is_old) and not (lock.is_symlink() or workspace.is_symlink()):
                    with filelock.FileLock(lock, timeout=0, fallback_to_soft=False):
                        _clear(workspace)
                    lock.unlink(missing_ok=True)
