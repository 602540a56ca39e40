"""Which column holds what: the usual names, and the flags that overrule them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from embedcache.errors import InputError, UsageError
from embedcache.tables.rows import ReadOptions, as_string

_STEMS = ("text", "sentence", "sent", "question", "phrase", "context", "s", "")
_PAIRS = (
    *((stem + a, stem + b) for stem in _STEMS for a, b in ("12", "ab") if stem or a == "a"),
    *(("first" + stem, "second" + stem) for stem in ("", "text", "sentence")),
    *(("premise", "hypothesis"), ("query", "document"), ("query", "passage")),
    *(("question", "answer"), ("left", "right"), ("source", "target")),
)
_TEXTS = ("text", "texts", "sentence", "sentences", "context", "content", "document", "passage")
_SPANS = (("spana", "spanb"), ("span1", "span2"), ("span",), ("indicestargettoken",))
_ROLES = {
    "label": ("label", "score", "relatedness", "relatednessscore", "similarity", "rating", "gold"),
    "id": ("id", "pairid", "rowid"),
    "group": ("language", "lang", "group"),
    "block": ("lemma", "block"),
}


def plain(name: Any) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", as_string(name).casefold())


@dataclass(frozen=True)
class Columns:
    texts: tuple[str, ...]
    spans: tuple[str, ...]
    joined: bool  # SemRel keeps both texts of a pair in one cell.
    label: str | None = None
    id: str | None = None
    group: str | None = None
    block: str | None = None
    raters: tuple[str, ...] = ()


def header_score(cells: Sequence[Any], options: ReadOptions) -> int:
    """How many of a row's cells name a column that we know; 0 unless the texts' are among them."""
    names = set(map(plain, cells))
    named = by_name(*options.column, options.text_a, options.text_b)
    texts = names & (named or {*_TEXTS, *(n for pair in _PAIRS if names >= {*pair} for n in pair)})
    roles = {name for usual in _ROLES.values() for name in usual}
    roles |= by_name(options.label, options.id, *options.raters)
    return len(texts) and len(texts | (names & roles))


def by_name(*flags: str | None) -> set[str]:
    """A column given by its number says nothing about the header."""
    return {plain(flag) for flag in flags if flag and not flag.isdigit()}


def find(source: str, columns: Sequence[str], wanted: str, flag: str) -> str:
    """The column that the user named, by its name or its number."""
    matches = [column for column in columns if column == wanted] or [
        column for column in columns if plain(column) == plain(wanted)
    ]
    if not matches and wanted.isdigit() and 1 <= int(wanted) <= len(columns):
        return columns[int(wanted) - 1]
    if len(matches) != 1 or f"{matches[0]} (2)" in columns:
        raise InputError(
            f"{source}: {'several columns are' if matches else 'no column is'} named {wanted!r} "
            f"({_listed(columns)}); give {flag} one's name or number."
        )
    return matches[0]


def assign(
    source: str, columns: Sequence[str], options: ReadOptions, pairs: bool, labels: bool
) -> Columns:
    """Give the columns their roles. With `pairs`, each row must hold two texts."""
    names = set(map(plain, columns))

    def named(wanted: Sequence[str], flag: str) -> tuple[str, ...]:
        return tuple(find(source, columns, name, flag) for name in wanted)

    texts = named(_text_names(source, columns, options, pairs), "--column, --text-a or --text-b")
    if pairs and len(set(texts)) < len(texts):
        raise UsageError(f"{source}: {texts[0]!r} is named for both texts; name two columns.")
    joined = list(map(plain, texts)) == ["text"] and "pairid" in names
    if pairs and len(texts) != 2 and not joined:
        raise InputError(
            f"{source}: a pair needs two text columns ({_listed(columns)}); "
            "name them with --text-a and --text-b."
        )
    usual_spans = (spans for spans in _SPANS if names >= {*spans} and len(spans) == len(texts))
    spans = named(options.span or next(usual_spans, ()), "--span")
    if spans and (len(spans) != len(texts) or joined):
        raise UsageError(f"give --span once for each of the {len(texts)} text columns.")

    roles = {}
    for role, usual in _ROLES.items():
        given = getattr(options, role)
        found = [given] if given else [name for name in usual if name in names]
        if role == "label" and not given and (options.raters or not pairs):
            continue
        if role == "label" and len(found) > 1:
            if not labels:
                continue
            raise InputError(
                f"{source}: any of {', '.join(named(found, '--label'))} could be the label; "
                "choose with --label."
            )
        if found:
            roles[role] = find(source, columns, found[0], f"--{role}")
    raters = named(options.raters, "--raters")
    if len(set(raters)) < len(raters):
        raise UsageError(f"{source}: --raters names a column twice; name each once.")
    return Columns(texts, spans, joined, raters=raters, **roles)


def _text_names(
    source: str, columns: Sequence[str], options: ReadOptions, pairs: bool
) -> Sequence[str]:
    if (options.text_a is None) != (options.text_b is None):
        raise UsageError("--text-a and --text-b go together; give both.")
    if options.text_a and options.text_b:
        return options.text_a, options.text_b
    if options.column:
        return options.column
    names = set(map(plain, columns)) - by_name(options.label, options.id, *options.raters)
    found: list[tuple[str, ...]] = [pair for pair in _PAIRS if names >= {*pair}]
    if len(found) > 1 and found[0][0].startswith(("text", "sent")):
        found = [pair for pair in found if pair[0].startswith(("text", "sent"))]
    found = found or [(name,) for name in _TEXTS if name in names]
    if len(found) == 1:
        return found[0]
    flags = "--text-a and --text-b" if pairs else "--column, or --text-a and --text-b"
    raise InputError(
        f"{source}: cannot tell which columns hold the texts ({_listed(columns)}); "
        f"name them with {flags}. If that row is no header, add --header-row or --no-header."
    )


def _listed(columns: Sequence[str]) -> str:
    return "the columns are " + ", ".join(repr(column[:40]) for column in columns[:30])
