"""info, verify, compact, merge, remove, prune and export."""

from __future__ import annotations

import re
import sys
from datetime import timedelta
from typing import Any

import click

import embedcache
from embedcache.commands import flags as shared
from embedcache.commands.help import Command
from embedcache.files import check_inputs


def _chosen(
    shards: str | None, model: str | None, space: tuple[str, ...], flags: Any
) -> list[Any] | None:
    """The spaces that the flags pick; None, which stands for all, if no flag was given."""
    if model is None and not space and not flags:
        return None
    if "" in (model, *space):  # As from a shell variable that is not set.
        raise click.UsageError("--model or --space is empty; give a name, or leave the flag out.")
    found = embedcache.spaces(shards, model, space=space, required=True, **flags)
    for start in space:
        if len(ids := [each.id for each in found if each.id.startswith(start)]) > 1:
            raise click.UsageError(f"--space {start} fits {', '.join(ids)}; give more of the id.")
    return found


def _chosen_to_erase(
    shards: str | None, model: str | None, space: tuple[str, ...], flags: Any
) -> list[Any] | None:
    if model is None and not space and list(flags.values()) == [""]:
        raise click.UsageError("an empty prompt alone fits most spaces; add --model or --space.")
    return _chosen(shards, model, space, flags)


def _paths(_: click.Context, __: click.Parameter, paths: tuple[str, ...]) -> tuple[str, ...]:
    if "" in paths:  # It would stand for all the files of the current folder.
        raise click.BadParameter("it is empty; name a file or a folder.")
    return paths


@click.command(cls=Command)
@shared.shards
@shared.as_json
def info(shards: str | None, as_json: bool) -> None:
    """Show which vectors a cache holds."""
    report = embedcache.info(shards)
    lines = [
        f"{embedcache.Space.from_json(space)}\n"
        f"  {space['vectors']:,} vectors, {shared.size(space['bytes'])}, shards: {space['shards']}"
        for space in report["spaces"]
    ]
    shared.show(report, as_json, "\n".join(lines) or f"{report['shards']} holds no vectors.")


@click.command(cls=Command)
@shared.shards
@click.option("--repair", is_flag=True, help="Save damaged shards' sound rows in new shards.")
@click.option("--covers", multiple=True, metavar="DATA", help="Check that all of it is cached.")
@shared.spaces
@shared.model
@shared.encoder(many=True)
@shared.reading(labels=False, fields=True)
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
        lines.append("--repair saves the sound rows, and the next build encodes the rest.")
    if report.get("missing"):
        lines.append(
            f"{report['missing']:,} texts are not cached, first at {report['first_missing']}."
        )
    elif covers:
        lines.append("Every text is cached.")
    shared.show(report, as_json, "\n".join(lines), reader)
    sys.exit(0 if report["ok"] else 1)


@click.command(cls=Command)
@shared.shards
@shared.as_json
def compact(shards: str | None, as_json: bool) -> None:
    """Merge small shards into large ones."""
    report = embedcache.compact(shards)
    shared.show(
        report, as_json, "Shards: {shards_before} before, {shards_after} now.".format(**report)
    )


@click.command(cls=Command)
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


@click.command(cls=Command)
@click.argument("data", nargs=-1, callback=_paths)
@click.option("--text", multiple=True, help="A text to erase. Repeatable.")
@shared.shards
@shared.spaces
@shared.model
@shared.encoder(many=True)
@click.option("--yes", "-y", is_flag=True, help="Delete a whole space without asking.")
@shared.reading(labels=False, fields=True)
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
    spaces, texts = _chosen_to_erase(**picks), None
    if not (data or text or spaces):
        raise click.UsageError("say what to remove: texts, or a space.")
    if data or text:
        texts = [*text, *reader.texts(data)]
    elif spaces and not yes:
        shared.echo("\n".join(map(str, spaces)), err=True)
        click.confirm("Delete all these vectors?", abort=True, err=True)
    report = embedcache.remove(picks["shards"], texts=texts, space=spaces)
    shared.show(report, as_json, "{removed:,} vectors erased.".format(**report), reader)


def _age(_: click.Context, __: click.Parameter, value: str | None) -> timedelta | None:
    if value is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,8}(?:\.\d+)?) ?([smhdw])", value)):
        raise click.BadParameter("write a number and s, m (minutes), h, d or w, such as 30d.")
    unit = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}[match[2]]
    return timedelta(**{unit: float(match[1])})


@click.command(cls=Command)
@click.option(
    "--keep",
    multiple=True,
    metavar="DATA",
    callback=_paths,
    help="Never erase its vectors. Repeatable.",
)
@click.option("--older-than", metavar="AGE", callback=_age, help="Such as 12h, 30d or 8w.")
@click.option(
    "--max-size", metavar="SIZE", callback=shared.byte_count, help="Erase the oldest, to fit this."
)
@shared.shards
@shared.spaces
@shared.model
@shared.encoder(many=True)
@click.option("--dry-run", is_flag=True, help="Count what would go; erase nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@shared.reading(labels=False, fields=True)
@shared.as_json
def prune(
    keep: tuple[str, ...],
    older_than: timedelta | None,
    max_size: int | None,
    dry_run: bool,
    yes: bool,
    reader: Any,
    as_json: bool,
    **picks: Any,
) -> None:
    """Erase vectors by data set, age or size.

    With --keep alone, all else is erased. Every space is pruned, unless some are picked.
    """
    if not keep and older_than is None and max_size is None:
        raise click.UsageError("say what to prune: give --keep, --older-than or --max-size.")
    rule: dict[str, Any] = {
        "keep": list(reader.texts(keep)) if keep else None,
        "older_than": older_than,
        "max_size": max_size,
        "space": _chosen_to_erase(**picks),
    }

    def summary(report: dict[str, int], verb: str) -> str:
        before, after = shared.size(report["bytes_before"]), shared.size(report["bytes_after"])
        return (
            f"{report['removed']:,} vectors {verb}, {report['kept']:,} kept; {before} to {after}."
        )

    if (
        not (dry_run or yes)
        and (plan := embedcache.prune(picks["shards"], dry_run=True, **rule))["removed"]
    ):
        click.confirm(f"{summary(plan, 'to erase')} Go on (--yes)?", abort=True, err=True)
    report = embedcache.prune(picks["shards"], dry_run=dry_run, **rule)
    shared.show(report, as_json, summary(report, "to erase" if dry_run else "erased"), reader)


@click.command(cls=Command)
@click.argument("data", nargs=-1, required=True)
@click.option("--out", required=True, metavar="PATH", help="A .npy or .parquet file, or a folder.")
@shared.shards
@shared.spaces
@shared.model
@shared.encoder(many=True)
@shared.no_texts
@shared.overwrite
@shared.reading(labels=False, fields=True)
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
