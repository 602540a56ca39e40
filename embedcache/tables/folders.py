"""Finding the data in a path."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from embedcache.errors import InputError
from embedcache.files import PathLike
from embedcache.tables.formats import FORMATS, suffix_of
from embedcache.tables.layouts import class_folders, hugging_face, line_by_line, sts, word_uses
from embedcache.tables.rows import ReadOptions


def parts(source: PathLike, options: ReadOptions) -> list[Path]:
    """The files that a path stands for, and the folders that a layout reads as one table."""
    path = Path(source)
    if source == "":  # As from a shell variable that is not set. It would mean this folder.
        raise InputError("the path is empty; name a file or a folder.")
    if str(source) != "-" and not path.exists():
        raise InputError(f"{source}: there is no such file or folder; check the path.")
    if not path.is_dir():
        return [path.parent if word_uses.is_pair_list(path) else path]
    if not (found := list(_walk(path, options))):
        raise InputError(f"{source} holds no data files ({', '.join(FORMATS)}, .txt).")
    return found


def one_data_set(source: PathLike, options: ReadOptions) -> list[Path]:
    """Its parts may be a split's languages, a graph's words, or an STS year's files."""
    found = parts(source, options)
    alike = all(map(word_uses.holds, found)) or all(map(sts.is_input, found))
    if len(found) > 1 and not (alike and len({part.parent for part in found}) == 1):
        names = ", ".join(str(part.relative_to(source)) for part in found[:8])
        raise InputError(f"{source} holds several data sets ({names}); name the one you mean.")
    return found


def _walk(folder: Path, options: ReadOptions) -> Iterator[Path]:
    if uses := word_uses.folders_in(folder):
        yield from uses
    elif hugging_face.holds(folder) or class_folders.holds(folder, options):
        yield folder
    else:
        paths = class_folders.contents(folder)
        texts, beside = line_by_line.files_among(paths)
        for path in paths:
            if path.is_dir():
                yield from _walk(path, options)
            elif path in texts or (
                path not in beside and suffix_of(path.name) in (*FORMATS, ".txt")
            ):
                yield path
