"""Writing a file or a folder so that it appears whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from embedcache.errors import UsageError

__all__ = ["PathLike", "check_folder", "check_inputs", "check_output", "staged", "user_cache"]

PathLike = str | os.PathLike[str]


def user_cache() -> Path:
    """The folder for what can be made again: file hashes and converted models."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "embedcache"


def check_inputs(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse an output that would replace an input, or a file inside one."""
    for source in inputs:
        given, target = Path(source).resolve(), Path(path).resolve()
        if given.is_relative_to(target) or (target.is_file() and target.is_relative_to(given)):
            raise UsageError(
                f"{path} would replace all or part of the input {source}; choose another output."
            )


def check_output(
    path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = (), folder: bool = False
) -> None:
    """Refuse, before any work is done, an output that would destroy something."""
    check_inputs(path, inputs)
    target = Path(path)
    if not target.exists():
        return
    if target.is_dir() != folder:
        raise UsageError(f"{path} is a {'file' if folder else 'folder'}; choose another output.")
    if not overwrite and (not folder or any(target.iterdir())):
        raise UsageError(f"{path} exists; choose another output, or pass --overwrite.")


def check_folder(
    path: PathLike, overwrite: bool, marker: str, inputs: Iterable[PathLike] = ()
) -> None:
    """As `check_output`, but only a folder of our own, which holds `marker`, may be replaced."""
    target = Path(path)
    if target.is_dir() and any(target.iterdir()) and not (target / marker).exists():
        raise UsageError(f"{path} holds other files; choose a new or empty folder.")
    check_output(path, overwrite, inputs, folder=True)


@contextmanager
def staged(path: PathLike, folder: bool = False) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it into place if the block succeeds."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".draft-{secrets.token_hex(6)}-{target.name}")
    try:
        if folder:
            draft.mkdir()
        yield draft
        if folder and target.exists():
            old = draft.with_name(draft.name + ".old")
            target.rename(old)
            draft.rename(target)
            shutil.rmtree(old)
        else:
            os.replace(draft, target)
    finally:
        if folder:
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)
