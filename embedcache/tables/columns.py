"""Which column holds what: the usual names, and the flags that overrule them."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from embedcache.errors import InputError, UsageError
from embedcache.tables.known import MRPC, SICK, VOTE_LISTS, Layout
from embedcache.tables.rows import ReadOptions, Table, as_string

log = logging.getLogger(__name__)

_STEMS = ("text", "sentence", "sent", "question", "phrase", "context", "s", "")
_PAIRS = (
    *((stem + a, stem + b) for stem in _STEMS for a, b in ("12", "ab") if stem or a == "a"),
    *(("first" + stem, "second" + stem) for stem in ("", "text", "sentence")),
    *(("premise", "hypothesis"), ("query", "document"), ("query", "passage")),
    *(("question", "answer"), ("left", "right"), ("source", "target"), ("1string", "2string")),
)
_TEXTS = ("text", "texts", "sentence", "sentences", "context", "content", "document", "passage")
_SPANS = (
    *(("spana", "spanb"), ("span1", "span2"), ("ranges1", "ranges2"), ("span",)),
    *(("start1:end1", "start2:end2"), ("starta:enda", "startb:endb"), ("indicestargettoken",)),
)
ROLES = {
    "label": ("label", "score", "relatedness", "relatednessscore", "similarity", "rating", "gold"),
    "id": ("id", "pairid", "rowid"),
    "group": ("language", "lang", "group"),
    "block": ("lemma", "block"),
}
_SCORE = re.compile(r"gold|.*(score|rating|similarity|relatedness)")
# These name the label only where none of the usual names is there.
CLASS_LABELS = (
    *("labels", "hardlabel", "goldlabel", "class", "classes", "category", "categories"),
    *("intent", "intents", "sentiment", "tags"),
)
_VOTES = ("vote", "judgment", "judgement", "annotation", "choice", "response", "answer")
_RATERS = ("rater", "annotator", "worker", "judge", "coder", "labeler", "labeller", "reviewer")


def plain(name: Any) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", as_string(name).casefold())


class Columns(NamedTuple):
    texts: tuple[str, ...]
    spans: list[tuple[str, ...]]  # For each text, a column of start:end, or two columns.
    raters: tuple[str, ...]
    scale: tuple[float, float] | None
    votes: str | None
    rater: str | None  # Of names: a list beside `votes`, or else one, whose vote is in `label`.
    graded: bool  # Whether the label's name, or the layout, says that its numbers are scores.
    fields: tuple[str, ...]
    label: str | None
    one_hot: tuple[str, ...]
    id: str | None = None
    group: str | None = None
    block: str | None = None


def layout_of(header: Sequence[Any]) -> Layout | None:
    names = set(map(plain, header))
    return next((each for each in (SICK, MRPC) if names >= {*map(plain, each.columns)}), None)


def header_score(cells: Sequence[Any], options: ReadOptions) -> int:
    """How many of a row's cells name a column that we know; 0 unless the texts' are among them."""
    names = set(map(plain, cells))
    named = by_name(*options.column, options.text_a, options.text_b)
    texts = names & (named or {*_TEXTS, *(n for pair in _PAIRS if names >= {*pair} for n in pair)})
    roles = {*chain(*ROLES.values()), *CLASS_LABELS} | _named_otherwise(options)
    return len(texts) and len(texts | (names & roles))


def vote_flags(columns: Sequence[str]) -> dict[str, str]:
    """The reading options that would give a table's votes and raters, going by its header."""
    names = {plain(column): column for column in columns}
    if names.keys() >= {*VOTE_LISTS}:
        return {"votes": names[VOTE_LISTS[0]], "rater": names[VOTE_LISTS[1]]}
    usual = (stem + end for stem in _RATERS for end in ("", "id", "name"))
    return next(({"rater": names[name]} for name in usual if name in names), {})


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


def assign(table: Table, options: ReadOptions, pairs: bool, labels: bool | None) -> Columns:
    """Give the columns their roles.

    `pairs` asks for examples, of one text or two, and `labels` for a clear label.
    """
    source, columns, layout = table.name, table.columns, table.layout or layout_of(table.columns)
    names = set(map(plain, columns))

    def named(wanted: Sequence[str], flag: str) -> tuple[str, ...]:
        return tuple(find(source, columns, name, flag) for name in wanted)

    def distinct(wanted: Sequence[str], flag: str) -> tuple[str, ...]:
        if len(set(found := named(wanted, flag))) < len(found):
            raise UsageError(f"{source}: {flag} names a column twice; name each once.")
        return found

    fields, given = distinct(options.fields, "--field"), distinct(options.labels, "--label")
    others = [column for column in columns if column not in fields]  # Only these are guessed at.
    texts = named(_text_names(source, others, options, pairs), "--column, --text-a or --text-b")
    if pairs and len(set(texts)) < len(texts):
        raise UsageError(f"{source}: {texts[0]!r} is named for both texts; name two columns.")
    if pairs and len(texts) > 2:
        raise InputError(
            f"{source}: a row has one text or two ({_listed(columns)}); "
            "name them with --column, or --text-a and --text-b."
        )
    usual = (x for x in _SPANS if len(x) == len(texts) and names >= {*":".join(x).split(":")})
    wanted = () if options.span == ("none",) else options.span or next(usual, ())
    spans = [named([x] if plain(x) in names else x.split(":"), "--span") for x in wanted]
    if spans and len(spans) != len(texts):
        raise UsageError(f"give --span once for each of the {len(texts)} text columns.")
    raters = distinct(options.raters, "--raters")
    votes, rater = _vote_columns(table, options, labels)
    voted = bool(raters or votes)

    own = [plain(name) for name in layout.labels] if layout else []
    found = list(given[:1]) if pairs else []
    if pairs and not (given or voted):
        classes = "judgments" not in names and (labels or len(texts) == 1)
        tiers = (ROLES["label"], *zip(own), CLASS_LABELS if classes else ())
        tiers += (_VOTES + CLASS_LABELS,) * bool(rater)
        found = _first_named([column for column in others if column not in texts], tiers)
    label = one_of(source, found, labels)
    if rater and not votes and label in (None, rater):
        raise InputError(
            f"{source}: cannot tell which column holds each rater's vote ({_listed(columns)}); "
            "name it with --label."
        )
    roles = [
        name and find(source, columns, name, f"--{role}")
        for role in ("id", "group", "block")
        for name in [getattr(options, role) or next((x for x in ROLES[role] if x in names), None)]
    ]
    answers = (*(given or [label]), votes, rater, *raters)
    if twice := [field for field in fields if field in (*texts, *answers)]:
        role = "a text" if twice[0] in texts else "labels"
        raise UsageError(f"{source}: {twice[0]!r} is read as {role} already; drop that --field.")
    other_labels = plain(label) not in own if given else voted
    scale = layout.scale if layout and not other_labels else None
    graded = bool(own and not other_labels) or bool(_SCORE.fullmatch(plain(label)))
    marks = given if pairs and len(given) > 1 else ()
    return Columns(texts, spans, raters, scale, votes, rater, graded, fields, label, marks, *roles)


def _first_named(columns: Sequence[str], tiers: Sequence[Sequence[str]]) -> list[str]:
    """The columns that the first tier of names to fit any has."""
    found = ([c for c in columns if plain(re.sub(r" \(\d+\)$", "", c)) in tier] for tier in tiers)
    return next(filter(None, found), [])


def one_of(source: str, candidates: Sequence[str], labels: bool | None) -> str | None:
    """The label's column, if there is no doubt about it."""
    doubt = f"{source}: any of {', '.join(candidates[:30])} could be the label"
    if len(candidates) > 1 and labels:
        raise InputError(f"{doubt}; choose with --label.")
    if len(candidates) > 1 and labels is None:
        log.warning("%s, so none is read; choose with --label.", doubt)
    return candidates[0] if len(candidates) == 1 else None


def _vote_columns(
    table: Table, options: ReadOptions, labels: bool | None
) -> tuple[str | None, str | None]:
    """The column with lists of votes, and the one with raters' names."""
    if options.raters and (options.votes or options.rater):
        raise UsageError(f"give --raters or --{'votes' if options.votes else 'rater'}, not both.")
    votes = options.votes and find(table.name, table.columns, options.votes, "--votes")
    if labels is False:
        return votes, None
    rater = options.rater and find(table.name, table.columns, options.rater, "--rater")
    usual = vote_flags(table.columns)
    lists = usual.get("votes"), usual.get("rater")
    if all(lists) and (votes, rater) in ((lists[0], None), (None, lists[1])):
        return lists  # Either of the two brings the other.
    return votes, rater


def _text_names(
    source: str, columns: Sequence[str], options: ReadOptions, pairs: bool
) -> Sequence[str]:
    if (options.text_a is None) != (options.text_b is None):
        raise UsageError("--text-a and --text-b go together; give both.")
    if options.text_a and options.text_b:
        return options.text_a, options.text_b
    if options.column:
        return options.column
    taken = _named_otherwise(options)
    if found := usual_texts([column for column in columns if plain(column) not in taken]):
        return found
    raise InputError(
        f"{source}: cannot tell which columns hold the texts ({_listed(columns)}); "
        "name them with --column, or --text-a and --text-b. If that row is no header, add "
        "--header-row or --no-header; if each line is one text, pass --input-format text."
    )


def usual_texts(columns: Iterable[str]) -> tuple[str, ...]:
    """The plain names of the one column, or pair of columns, with a usual name for texts."""
    names = set(map(plain, columns))
    found: list[tuple[str, ...]] = [pair for pair in _PAIRS if names >= {*pair}]
    found = [pair for pair in found if pair[0].startswith(("text", "sent"))] or found
    found = found or [(name,) for name in _TEXTS if name in names]
    return found[0] if len(found) == 1 else ()


def _named_otherwise(options: ReadOptions) -> set[str]:
    voting = options.votes, options.rater, *options.raters
    return by_name(*options.labels, options.id, *voting, *options.fields)


def _listed(columns: Sequence[str]) -> str:
    return "the columns are " + ", ".join(repr(column[:40]) for column in columns[:30])
