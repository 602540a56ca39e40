"""info, verify, compact, merge, remove and export."""

from __future__ import annotations

import sys
from typing import Any

import click

import embedcache
from embedcache.commands import flags as shared
from embedcache.files import check_inputs


def _chosen(shards: str | None, model: str | None, space: tuple[str, ...], flags: Any) -> list[Any]:
    """The spaces that the flags pick; none if no flag was given."""
    if not (model or space or flags):
        return []
    return embedcache.spaces(shards, model, space=space, required=True, **flags)


@click.command()
@shared.shards
@shared.as_json
def info(shards: str | None, as_json: bool) -> None:
    """Show the spaces that a cache holds."""
    report = embedcache.info(shards)
    lines = [
        f"{embedcache.Space.from_json(space)}\n"
        f"  {space['vectors']:,} vectors, {shared.size(space['bytes'])}, shards: {space['shards']}"
        for space in report["spaces"]
    ]
    shared.show(report, as_json, "\n".join(lines) or f"{report['shards']} holds no vectors.")


@click.command()
@shared.shards
@click.option("--repair", is_flag=True, help="Keep damaged shards' sound rows; delete the rest.")
@click.option("--covers", multiple=True, metavar="DATA", help="Check that all of it is cached.")
@shared.spaces
@shared.model
@shared.encoder(many=True)
@shared.reading(labels=False)
@shared.as_json
def verify(repair: bool, covers: tuple[str, ...], reader: Any, as_json: bool, **picks: Any) -> None:
    """Check every byte of a cache; exit 1 on damage."""
    texts = reader.texts(covers) if covers else None
    report = embedcache.verify(picks["shards"], repair=repair, covers=texts, space=_chosen(**picks))
    lines = [
        f"{problem['path']}: {problem['reason']}{' (repaired)' * problem['repaired']}."
        for problem in report["problems"]
    ]
    lines.append(f"{report['rows']:,} sound rows; shards: {report['shards']}.")
    if lines[1:] and not repair:
        lines.append("--repair keeps the sound rows, and the next build encodes the rest.")
    if report.get("missing"):
        lines.append(
            f"{report['missing']:,} texts are not cached, first at {report['first_missing']}."
        )
    elif covers:
        lines.append("Every text is cached.")
    shared.show(report, as_json, "\n".join(lines), reader)
    sys.exit(0 if report["ok"] else 1)


@click.command()
@shared.shards
@shared.as_json
def compact(shards: str | None, as_json: bool) -> None:
    """Merge small shards into large ones."""
    report = embedcache.compact(shards)
    shared.show(
        report, as_json, "Shards: {shards_before} before, {shards_after} now.".format(**report)
    )


@click.command()
@click.argument("sources", nargs=-1, required=True)
@shared.shards
@shared.as_json
def merge(sources: tuple[str, ...], shards: str | None, as_json: bool) -> None:
    """Add the vectors of other caches to this one.

    Merging in an older copy brings back any texts that were removed since.
    """
    report = embedcache.merge(sources, shards)
    text = "{added:,} vectors added; {present:,} were there.".format(**report)
    if lost := report["damaged"] or report["unreadable_shards"]:
        text += " Left behind: {damaged} damaged rows, {unreadable_shards} unreadable shards."
    shared.show(report, as_json, text.format(**report))
    sys.exit(1 if lost else 0)


@click.command()
@click.argument("data", nargs=-1)
@click.option("--text", multiple=True, help="A text to erase. Repeats.")
@shared.shards
@shared.spaces
@shared.model
@shared.encoder(many=True)
@click.option("--yes", "-y", is_flag=True, help="Delete a whole space without asking.")
@shared.reading(labels=False)
@shared.as_json
def remove(
    data: tuple[str, ...],
    text: tuple[str, ...],
    yes: bool,
    reader: Any,
    as_json: bool,
    **picks: Any,
) -> None:
    """Erase texts, or a whole space, from disk.

    Texts are erased from every space, unless some are picked. With no texts, the picked spaces go.
    """
    spaces, texts = _chosen(**picks), None
    if not (data or text or spaces):
        raise click.UsageError("say what to remove: texts, or a space.")
    if data or text:
        texts = [*text, *reader.texts(data)]
    elif spaces and not yes:
        click.echo("\n".join(map(str, spaces)), err=True)
        click.confirm("Delete all these vectors?", abort=True, err=True)
    report = embedcache.remove(picks["shards"], texts=texts, space=spaces)
    shared.show(report, as_json, "{removed:,} vectors erased.".format(**report), reader)


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option("--out", required=True, metavar="PATH", help="A .npy or .parquet file, or a folder.")
@shared.shards
@shared.spaces
@shared.model
@shared.encoder(many=True)
@shared.no_texts
@shared.overwrite
@shared.reading(labels=False)
@shared.as_json
def export(
    data: tuple[str, ...],
    out: str,
    no_texts: bool,
    overwrite: bool,
    reader: Any,
    as_json: bool,
    **picks: Any,
) -> None:
    """Write a data set's vectors to a file or a smaller cache.

    A file has one row for each text, in the input's order; a pair gives two rows.
    """
    check_inputs(out, data)
    count = embedcache.export(
        reader.texts(data),
        out,
        picks["shards"],
        space=_chosen(**picks),
        keep_texts=not no_texts,
        overwrite=overwrite,
    )
    shared.show(
        {"texts": count, "out": out}, as_json, f"{count:,} texts' vectors are in {out}", reader
    )
