"""serve."""

from __future__ import annotations

import os
import pkgutil
from typing import Any

import click

from embedcache.commands import flags as shared
from embedcache.commands.help import Command, Heading
from embedcache.commands.main import SCORER
from embedcache.errors import require
from embedcache.service.limits import Limits

_CONFLICTS = (
    ("keep_texts", "no_texts"),
    ("keep_texts", "no_keep"),
    ("keep_texts", "read_only"),
    ("evict", "no_keep"),
    ("evict", "read_only"),
)


@click.command(cls=Command)
@click.option(
    "--model",
    multiple=True,
    metavar="M",
    help="An encoder to serve. Repeatable.  [default: the cache's spaces]",
)
@click.option(
    "--alias",
    multiple=True,
    metavar="ALIAS=M",
    callback=shared.assignments,
    help="Another name for an encoder. Repeatable.",
)
@shared.upstream
@click.option("--run", metavar="RUN", help="Answer /score, /rerank and /predict with this run.")
@click.option(
    "--corpus", multiple=True, metavar="DATA", help="All that /search may return. Repeatable."
)
@shared.shards
@shared.spaces
@shared.revision
@shared.encoder(many=False)
@shared.device
@Heading.NETWORK.option(
    "--host", default="127.0.0.1", show_default=True, metavar="H", help="The address to listen on."
)
@Heading.NETWORK.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    metavar="N",
    help="0 picks a free port.",
)
@Heading.NETWORK.option(
    "--api-key",
    envvar="EMBEDCACHE_API_KEY",
    show_envvar=True,
    metavar="KEY",
    help="The Bearer token that callers must send.",
)
@Heading.NETWORK.option("--no-auth", is_flag=True, help="Serve other machines without a key.")
@Heading.STORAGE.option(
    "--read-only", is_flag=True, help="Load no model, and answer only what is cached."
)
@Heading.STORAGE.option(
    "--keep-texts", is_flag=True, help="Store callers' texts, where /search finds them too."
)
@Heading.STORAGE.option("--no-texts", is_flag=True, help="Do not store the corpus's texts either.")
@Heading.STORAGE.option(
    "--no-keep", is_flag=True, help="Store nothing of callers' texts: no hash, no vector."
)
@Heading.STORAGE.option(
    "--max-size",
    metavar="SIZE",
    callback=shared.byte_count,
    help="Stop the cache growing past this.",
)
@Heading.STORAGE.option(
    "--evict", is_flag=True, help="At --max-size, erase callers' oldest vectors."
)
@Heading.NETWORK.option(
    "--no-auto-truncate", is_flag=True, help="Refuse a text past the token limit."
)
@Heading.NETWORK.option(
    "--max-body",
    metavar="SIZE",
    default="8MiB",
    show_default=True,
    callback=shared.byte_count,
    help="The largest request.",
)
@Heading.NETWORK.option(
    "--max-inputs",
    type=click.IntRange(1),
    default=Limits.inputs,
    show_default=True,
    metavar="N",
    help="Texts in one request.",
)
@Heading.NETWORK.option(
    "--max-queue",
    type=click.IntRange(1),
    default=Limits.queue,
    show_default=True,
    metavar="N",
    help="New texts that may wait to be encoded.",
)
@shared.reading(labels=False)
def serve(
    flags: dict[str, Any], host: str, port: int, api_key: str | None, run: str | None, **given: Any
) -> None:
    """Serve embeddings and a run's predictions over HTTP.

    It speaks the protocols of OpenAI and of Text Embeddings Inference (TEI).
    """
    from embedcache.service import server

    server.check_exposure(host, api_key, given["no_auth"])
    _check_storing(given)
    for module in ("fastapi", "uvicorn", "prometheus_client", "orjson", "pybase64"):
        require(module, "service")
    from embedcache.service.app import create_app
    from embedcache.service.corpus import Corpus
    from embedcache.service.runs import ServedRun
    from embedcache.service.state import Service
    from embedcache.spec import Options
    from embedcache.store.catalog import cache_root

    # oneDNN, and torch's wrapper of it, each keep kernels for 1,024 shapes. A service's batches
    # come in every size, so that would take hundreds of megabytes.
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "64")
    root = cache_root(given["shards"])
    corpus = Corpus(given["reader"].text_rows(given["corpus"])) if given["corpus"] else None
    limits = Limits(
        body_bytes=given["max_body"],
        inputs=given["max_inputs"],
        queue=given["max_queue"],
        cache_bytes=given["max_size"],
        evict=given["evict"],
        auto_truncate=not given["no_auto_truncate"],
    )
    served_run = None
    if run:
        # --keep-texts asks for a cache as --shards does. A bundle stores nothing without one.
        shards = root if given["keep_texts"] else given["shards"]
        load = pkgutil.resolve_name(SCORER).load
        served_run = ServedRun(load(run, shards, device=given["device"], mmap=False))
    service = Service(
        root,
        models=given["model"],
        spaces=given["space"],
        options=Options(**flags),
        aliases=given["alias"],
        limits=limits,
        revision=given["revision"],
        device=given["device"],
        read_only=given["read_only"],
        keep_texts=not given["no_texts"],
        callers="nothing" if given["no_keep"] else "texts" if given["keep_texts"] else "vectors",
        run=served_run,
        corpus=corpus,
    )
    app = create_app(service, api_key or None)
    server.run(app, host, port, app.drain)


def _check_storing(given: dict[str, Any]) -> None:
    if given["evict"] and given["max_size"] is None:
        raise click.UsageError("--evict keeps the cache under a size; add --max-size.")
    for first, second in _CONFLICTS:
        if given[first] and given[second]:
            flags = f"--{first} and --{second}".replace("_", "-")
            raise click.UsageError(f"{flags} contradict each other; drop one.")
