"""bundle and distill."""

from __future__ import annotations

from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from embedcache.commands.help import Command


@click.command(cls=Command)
@click.argument("run")
@click.option("--out", required=True, metavar="DIR", help="The bundle's folder.")
@click.option("--onnx", is_flag=True, help="Write one ONNX graph, which runs without torch.")
@click.option(
    "--precision", type=click.Choice(["fp32", "int8"]), help="Of the graph.  [default: fp32]"
)
@click.option(
    "--check",
    multiple=True,
    metavar="DATA",
    help="The rows that int8 is checked on. Repeatable.  [default: the run's own data]",
)
@shared.overwrite
@shared.as_json
def bundle(as_json: bool, **given: Any) -> None:
    """Copy a run with its encoders, or export it to ONNX."""
    from trainers.api.bundling import agreement

    report = trainers.bundle(**given)
    lines = [f"Saved {report['run']}"]
    if given["onnx"]:
        lines[0] += f" ({report['bytes'] / 1e6:.1f} MB). Its README.md has the lines that run it."
        checked = f"In fp32, the graph is within {report['difference']:.0e} of the run"
        checked += f"; {agreement(report)}." if "agreeing" in report else "."
        if report["rounded_vectors"]:
            checked += " For this check, the run's encoder ran in fp32 too."
        lines.insert(0, checked)
    shared.show(report, as_json, "\n".join(lines))
