"""What lies beside the graph: config.json, and a README with the lines that run it."""

from __future__ import annotations

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

import embedcache
from trainers.export.checks import cuts_of
from trainers.runs.record import Run
from trainers.tasks import Scores, Task
from trainers.tasks.other import CUT, WithOther

CONFIG_FILE, README_FILE = "config.json", "README.md"


def describe(folder: Path, run: Run, task: Task, precision: str) -> None:
    """Add the two files to a folder that holds the graph and its tokenizer."""
    config: dict[str, Any] = {"task": task.name, "paired": run.paired, "classes": task.classes}
    if isinstance(task, Scores):
        config["range"] = task.scale.low, task.scale.high
        if task.output:
            config |= {"cuts": cuts_of(task).tolist(), "levels": task.output["levels"].tolist()}
    elif isinstance(task, WithOther):
        config |= {"other": task.other, "cut": CUT}
    elif task.positive:
        config |= {"positive": task.positive, "threshold": task.threshold}
    elif task.threshold is not None:
        config["thresholds"] = task.thresholds or [task.threshold] * len(task.classes)
    config |= {"precision": precision, "signature": run.signature}
    names = [*(path.name for path in folder.iterdir()), CONFIG_FILE, README_FILE]
    config |= {"embedcache": embedcache.__version__, "files": sorted(names)}
    (folder / CONFIG_FILE).write_text(json.dumps(config, indent=1) + "\n")
    source = files("trainers.export").joinpath("README.md.jinja").read_text("utf-8")
    template = jinja2.Template(source, trim_blocks=True, keep_trailing_newline=True)
    (folder / README_FILE).write_text(template.render(config), "utf-8")
