"""index, search and duplicates."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterable
from typing import Any

import click

import embedcache
from embedcache.commands import flags as shared
from embedcache.commands.help import Command, Heading
from embedcache.commands.main import SCORER

_space = Heading.ENCODER.option("--space", metavar="S", help=shared.SPACE_HELP)


def _cache(flags: dict[str, Any], texts: Iterable[Any] = (), **picks: Any) -> Any:
    """The stored space that is selected; if none fits a named model, a new one, as in `build`."""
    holding = (entry.text for entry in texts)
    try:
        [picks["space"]] = embedcache.spaces(
            picks["shards"],
            picks["model"],
            space=picks["space"] or (),
            each_one=True,
            holding=holding,
            **flags,
        )
    except embedcache.MissingVectors:
        if not picks["model"]:  # Never fall back on the default model.
            raise
    return embedcache.Cache(**picks, **flags)


def _reranker(run: str, cache: Any, picks: dict[str, Any]) -> Any:
    """It keeps no vectors, or the query would become a hit."""
    load = pkgutil.resolve_name(SCORER).load
    api = picks["model"] if isinstance(picks["model"], embedcache.Upstream) else None
    return load(run, cache.shards, model=api, device=picks["device"], keep=False)


def _rerank_scores(scorer: Any, query: Any, hits: list[Any]) -> list[float]:
    if any(hit.text is None for hit in hits):
        raise click.UsageError("a run needs the hits' texts, which this cache lacks; add --data.")
    return list(scorer.score([(query, hit.text) for hit in hits]).tolist())


@click.command(cls=Command)
@shared.shards
@_space
@shared.model
@shared.encoder(many=False)
@click.option("--exact/--approximate", default=None, help="The kind of index.  [default: by size]")
@shared.as_json
def index(exact: bool | None, as_json: bool, **picks: Any) -> None:
    """Build or update the search index."""
    report = embedcache.Index(_cache(**picks), exact=exact).update()
    text = "An {kind} index of {vectors:,} vectors; {added:,} are new.".format(**report)
    shared.show(report, as_json, text)


@click.command(cls=Command)
@click.argument("query", required=False)
@click.option("--queries", metavar="FILE", help="A file of queries, in place of QUERY.")
@click.option(
    "-k",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    metavar="N",
    help="Hits for each query.",
)
@click.option("--data", multiple=True, metavar="DATA", help="Search only this, and give its ids.")
@click.option("--run", metavar="RUN", help="Reorder the hits by this run's score of query and hit.")
@click.option(
    "--candidates",
    type=click.IntRange(1),
    metavar="N",
    help="Hits for --run to choose from.  [default: -k]",
)
@click.option("--query-prompt", metavar="TEXT", help="The queries' prompt, if it differs.")
@click.option("--query-prompt-name", metavar="NAME", help="The same, by the model's name for it.")
@shared.shards
@_space
@shared.model
@shared.upstream
@shared.encoder(many=False)
@shared.device
@shared.reading(labels=False)
@shared.as_json
def search(
    query: str | None,
    queries: str | None,
    k: int,
    data: tuple[str, ...],
    run: str | None,
    candidates: int | None,
    query_prompt: str | None,
    query_prompt_name: str | None,
    reader: Any,
    as_json: bool,
    **picks: Any,
) -> None:
    """Find the cached texts nearest to a query."""
    from embedcache.keys import text_of
    from embedcache.search.subsets import hit_json
    from embedcache.tables import Reader

    if (query is None) == (queries is None):
        raise click.UsageError("give one QUERY, or a file of them with --queries.")
    if candidates and not run:
        raise click.UsageError("--candidates are for a run to reorder; add --run.")
    # The reader's flags describe --data where it is given, and otherwise the queries.
    entries = (Reader() if data else reader).texts([queries] if queries else [])
    asked = [entry.text for entry in entries] if query is None else [query]
    among = list(reader.texts(data))
    cache = _cache(texts=among, **picks)
    scorer = _reranker(run, cache, picks) if run else None
    found = embedcache.Index(cache).search(
        asked,
        max(k, candidates or k),
        among=among if data else None,
        prompt=query_prompt,
        prompt_name=query_prompt_name,
    )
    results: list[dict[str, Any]] = [
        {"query": text_of(text), "hits": list(map(hit_json, hits))}
        for text, hits in zip(asked, found, strict=True)
    ]
    if scorer is not None:
        for text, hits, result in zip(asked, found, results, strict=True):
            scores = _rerank_scores(scorer, text, hits)
            for hit, score in zip(result["hits"], scores, strict=True):
                hit.update(cosine=hit["score"], score=score)
            result["hits"] = sorted(result["hits"], key=lambda hit: -hit["score"])[:k]
    columns = ["query"] * bool(queries) + ["score"] + ["cosine"] * bool(run)
    columns += ["ids"] * bool(data) + ["text"]
    rows = [
        {**hit, "query": result["query"], "ids": ", ".join(hit.get("ids", ()))}
        | ({"text": f"(key {hit['key']})"} if hit["text"] is None else {})
        for result in results
        for hit in result["hits"]
    ]
    text = shared.table(columns, [[row[column] for column in columns] for row in rows])
    shared.show({"results": results} if queries else results[0], as_json, text, reader)


@click.command(cls=Command)
@click.argument("data")
@click.argument("other", required=False)
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    default=0.95,
    show_default=True,
    help="The lowest cosine to list.",
)
@shared.shards
@_space
@shared.model
@shared.upstream
@shared.encoder(many=False)
@shared.device
@shared.reading(labels=False)
@shared.as_json
def duplicates(
    data: str, other: str | None, threshold: float, reader: Any, as_json: bool, **picks: Any
) -> None:
    """List near-duplicates within DATA, or between DATA and OTHER."""
    from embedcache.keys import text_of

    others = reader.texts([other]) if other else None
    texts = list(reader.texts([data]))
    found = embedcache.Index(_cache(texts=texts, **picks)).duplicates(texts, others, threshold)
    columns = ("score", "id_a", "id_b", "text_a", "text_b")
    rows = [
        [pair.score, a.id or a.place, b.id or b.place, text_of(a.text), text_of(b.text)]
        for pair in found
        for a, b in [(pair.first, pair.second)]
    ]
    result = {"duplicates": [dict(zip(columns, row, strict=True)) for row in rows]}
    text = shared.table(columns, rows) if rows else f"No pair reaches {threshold}."
    shared.show(result, as_json, text, reader)
