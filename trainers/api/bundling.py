"""`bundle`: a run packed for elsewhere, with its encoders or as one ONNX graph."""

from __future__ import annotations

import json
import os
import random
import shlex
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from embedcache import EmbedcacheError, UsageError
from embedcache.encoders import model_files
from embedcache.files import Output, PathLike
from embedcache.keys import text_of
from embedcache.tables import Reader
from trainers.data.pairs import Pairs
from trainers.data.reading import Data, is_given, read_pairs, sources_of
from trainers.runs.loading import OpenRun
from trainers.runs.record import ENCODERS, Run, owned_files
from trainers.scoring import Scorer

_STUDENT = "all-MiniLM-L6-v2"  # For a run with no encoder that a graph can hold.
_CHECKED_ROWS = 1000
_READ_ROWS = 20_000  # Of each of the run's own files.


def bundle(
    run: PathLike,
    out: PathLike,
    overwrite: bool = False,
    *,
    onnx: bool = False,
    precision: str | None = None,
    check: Data | None = None,
) -> dict[str, Any]:
    """Copy a run's model and its encoders, for use with no network. It holds no training text.

    With `onnx`, write one graph that needs only `onnxruntime` and `tokenizers`. It must agree with
    `Scorer` within 1e-4. With `precision="int8"`, 98% of its predictions must agree, on the rows
    of `check`, or else on those of the files that the run was made from. Return a report.
    """
    if precision not in (None, "fp32", "int8"):
        raise UsageError(f"the precision is {precision!r}; use fp32 or int8.")
    if precision and not onnx:
        raise UsageError("only an ONNX bundle has a precision; add --onnx, or drop --precision.")
    if is_given(check) and precision != "int8":
        raise UsageError("--check names the rows that int8 is checked on; add --precision int8.")
    output = Output(out, overwrite, [run, *sources_of(check)], _bundled_files)
    if Path(out).resolve().is_relative_to(Path(run).resolve()):
        raise UsageError(f"{out} lies inside the run; choose a folder beside it.")
    opened = Scorer.load(run, device="cpu", keep=False).opened
    if onnx:
        return {"run": str(out)} | _export(opened, Path(run), output, precision or "fp32", check)
    with output.writing() as draft:
        opened.export(draft)
        for space in opened.run.spaces:
            if not (target := draft / ENCODERS / space.spec.model[:16]).exists():
                model_files.copy_model(space.origin, target)
    return {"run": str(out)}


def _bundled_files(folder: Path) -> list[str] | None:
    """Those of a run, or of either kind of bundle. An ONNX bundle lists its own."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        config = json.loads((folder / "config.json").read_bytes())
        if config["embedcache"]:
            return [path.name for path in folder.iterdir() if path.name in config["files"]]
    return owned_files(folder)


def _export(
    opened: OpenRun, run: Path, output: Output, precision: str, check: Data | None
) -> dict[str, Any]:
    from embedcache.encoders.transformer.portable import NotPortable
    from trainers.export import checks, folder, runtime
    from trainers.export.graph import Graph

    runtime.onnxruntime()
    report: dict[str, Any] = {"precision": precision}
    probes = checks.probe_rows(opened.run.paired)
    try:
        graph = Graph(opened)
        reference = checks.Reference(opened, graph.members)
        rows, sources = _rows_to_check(opened, check) if precision == "int8" else ([], [])
        with output.writing() as draft:
            runtime.write(graph, draft)
            report["difference"] = checks.check_exact(runtime.Session(draft), reference, probes)
            if precision == "int8":
                runtime.quantise(draft)
                rows = rows or list(probes)
                agreeing = checks.count_agreeing(runtime.Session(draft), reference, rows)
                report |= {"agreeing": agreeing, "checked": len(rows), "checked_on": sources}
                if agreeing < checks.MIN_AGREEMENT * len(rows):
                    remedy = "" if sources else ", or give rows like your own with --check"
                    raise EmbedcacheError(
                        f"{agreement(report)}, which is under {checks.MIN_AGREEMENT:.0%}; use "
                        f"--precision fp32{remedy}."
                    )
            folder.describe(draft, opened.run, reference.task, precision)
            report["bytes"] = sum(path.stat().st_size for path in draft.iterdir())
    except NotPortable as error:
        command = _distill_command(run, opened.run, error.model)
        found = opened.run
        simple = not (found.paired or found.fields) and len(found.spaces) == 1 and not error.model
        simple &= bool({"words", "characters"} & {*found.settings.get("features", ())})
        instead = "Train it again with --features vector, or train" if simple else "Train"
        raise UsageError(
            f"{run} cannot be exported exactly: {error}. {instead} a student that can, best "
            f"with some thousands of unlabelled texts among its files: {command}"
        ) from error
    return report | {"rounded_vectors": reference.rounded}


def agreement(report: dict[str, Any]) -> str:
    agreeing, checked = report["agreeing"], report["checked"]
    return (
        f"in int8, {agreeing:,} of {checked:,} predictions ({agreeing / checked:.1%}) agree with "
        f"the run's, on {', '.join(report['checked_on']) or 'built-in sample texts'}"
    )


def _files_of(run: Run, *parts: str) -> list[str]:
    """Those of the run's data sets that are still where they were."""
    named = (path for part in parts for path in run.data.get(part, {}).get("sources", ()))
    return [path for path in dict.fromkeys(named) if os.path.exists(path)]


def _rows_to_check(opened: OpenRun, check: Data | None) -> tuple[list[Any], list[str]]:
    """Rows that it was not trained on come first, since it is less sure of those."""
    found: dict[str, Pairs] = {}
    if is_given(check):
        name = ", ".join(map(str, sources_of(check))) or "the given rows"
        found[name] = read_pairs(check, opened.reader(Reader(), check), labels=False)
        opened.check_rows(found[name])
    for path in () if found else _files_of(opened.run, "test", "dev", "train"):
        with suppress(EmbedcacheError):  # It needed flags, such as --encoding, that no run keeps.
            reader = opened.reader(Reader(), path)
            pairs = Pairs(list(islice(reader.pairs(path, labels=False), _READ_ROWS)))
            found |= {path: pairs} if pairs and pairs.paired == opened.run.paired else {}
    rows: dict[tuple[str, ...], None] = {}
    sources = []
    for name, pairs in found.items():
        if room := _CHECKED_ROWS - len(rows):
            sample = random.Random(0).sample(pairs.rows, min(room, len(pairs)))
            rows |= {tuple(map(text_of, row.texts)): None for row in sample}
            sources.append(name)
    return list(rows), sources


def _distill_command(folder: Path, run: Run, unfit: str | None) -> str:
    """The student reads the run's smallest encoder, so that it knows the same languages."""
    origins = [x.origin for x in run.spaces if x.origin.kind == "transformer"]
    origins.sort(key=lambda origin: (origin.layers or 0) * (origin.hidden or 0) ** 2)
    names = [each.name if each.commit else each.source for each in origins if each.name != unfit]
    names += [run.settings["model"]] if "model" in run.settings and not unfit else []
    words = ["embedcache", "distill", str(folder), *(_files_of(run, "train") or ["TEXTS"])]
    out = f"{os.path.normpath(folder if folder.name else folder.resolve())}-small"
    return shlex.join([*words, "--model", [*names, _STUDENT][0], "--out", out])
