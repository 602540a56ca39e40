"""build and word-vectors."""

from __future__ import annotations

import os
import re
from dataclasses import asdict
from typing import Any

import click

import embedcache
from embedcache.commands import flags as shared
from embedcache.commands.counting import CountedTexts
from embedcache.commands.help import Command, Heading
from embedcache.files import check_inputs
from embedcache.spec import DEFAULT_MODEL


def _part(_: click.Context, __: click.Parameter, value: str | None) -> tuple[int, int] | None:
    if value is None:
        return None
    if not (match := re.fullmatch(r"(\d+)/(\d+)", value)):
        raise click.BadParameter("write it as I/N, such as 2/8.")
    return int(match[1]), int(match[2])


def _address(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    """A bare --ray takes the next word, and a file's name must not be looked up as a host's."""
    if value and value not in ("local", "auto") and (value == "-" or os.path.exists(value)):
        raise click.BadParameter(f"{value} is data, not an address; write --ray local {value}.")
    return value


@click.command(cls=Command)
@click.argument("data", nargs=-1, required=True)
@click.option(
    "--model",
    metavar="M",
    help=f"The encoder: a hub name, a folder or word vectors.  [default: {DEFAULT_MODEL}]",
)
@shared.revision
@shared.upstream
@shared.shards
@shared.spaces
@shared.encoder(many=True)
@shared.device
@Heading.CLUSTER.option(
    "--part", metavar="I/N", callback=_part, help="Encode share I of N, counted from 0 or 1."
)
@Heading.CLUSTER.option(
    "--ray",
    is_flag=False,
    flag_value="local",
    metavar="[ADDRESS]",
    callback=_address,
    help="Run on this Ray cluster, or on a `local` one.",
)
@Heading.CLUSTER.option(
    "--workers", type=click.IntRange(1), metavar="N", help="The number of Ray actors."
)
@click.option("--dry-run", is_flag=True, help="Only count the missing texts and their disk space.")
@shared.no_texts
@click.option("--no-compact", is_flag=True, help="Only add files, for a folder being copied.")
@shared.reading(labels=False, fields=True)
@shared.as_json
def build(
    data: tuple[str, ...],
    flags: dict[str, Any],
    reader: Any,
    no_texts: bool,
    no_compact: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Encode texts into the cache, skipping those that it has.

    DATA is a file, a folder or - for standard input. An interrupted build resumes.
    """
    report = embedcache.build(
        CountedTexts(reader, data),
        keep_texts=not no_texts,
        compact=not no_compact,
        progress=True,
        **given,
        **flags,
    )
    outcome = f"{report.encoded:,} encoded, {report.truncated:,} truncated"
    if given["dry_run"]:
        outcome = f"{report.missing:,} to encode, which need {shared.size(report.bytes_needed)}"
    text = (
        f"{report.texts:,} texts, {report.unique:,} distinct: {report.cached:,} cached, "
        f"{outcome} ({report.seconds:.1f} s)"
    )
    shared.show(asdict(report), as_json, text, reader)


def _count(flag: str, default: int, help: str) -> shared.Decorator:
    return Heading.TRAINING.option(
        flag, type=click.IntRange(1), default=default, show_default=True, metavar="N", help=help
    )


@click.command("word-vectors", cls=Command)
@click.argument("kind", type=click.Choice(["word2vec", "fasttext"]))
@click.argument("data", nargs=-1, required=True)
@click.option("--out", required=True, metavar="DIR", help="A folder that --model will take.")
@_count("--dim", 100, "The vectors' width.")
@_count("--window", 5, "Context words on each side.")
@_count("--min-count", 1, "Leave out words that occur less often.")
@_count("--epochs", 20, "Passes over the texts.")
@shared.seed
@shared.overwrite
@shared.reading(labels=False, fields=True)
@shared.as_json
def word_vectors(
    kind: str, data: tuple[str, ...], reader: Any, as_json: bool, **given: Any
) -> None:
    """Train word2vec or fastText vectors on your texts."""
    check_inputs(given["out"], data)
    report = embedcache.train_word_vectors(kind, reader.texts(data), **given)
    text = f"{report['words']:,} words from {report['texts']:,} texts, saved in {given['out']}"
    shared.show(report, as_json, text, reader)
