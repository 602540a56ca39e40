"""serve."""

from __future__ import annotations

import pkgutil
import re
from typing import Any

import click

from embedcache.commands import flags as shared
from embedcache.commands.main import SCORING_FUNCTION
from embedcache.errors import require
from embedcache.service.limits import Limits


def _bytes(_: click.Context, __: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", value.lower())):
        raise click.BadParameter("write a size such as 500MB or 2GiB.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


@click.command(context_settings={"show_default": True})
@click.option("--model", multiple=True, metavar="M", help="Repeats.  [default: the cache's spaces]")
@click.option(
    "--alias",
    multiple=True,
    metavar="ALIAS=M",
    callback=shared.assignments,
    help="Another name. Repeats.",
)
@click.option("--run", metavar="RUN", help="Score pairs with this run, at /score.")
@shared.shards
@shared.spaces
@shared.revision
@shared.encoder(many=False)
@click.option("--device", default="auto", metavar="D")
@click.option("--host", default="127.0.0.1", metavar="H")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, metavar="N", help="0 picks one."
)
@click.option("--api-key", envvar="EMBEDCACHE_API_KEY", show_envvar=True, metavar="KEY")
@click.option("--no-auth", is_flag=True, help="Serve other machines without a key.")
@click.option("--read-only", is_flag=True, help="Load no model, and answer only what is cached.")
@shared.no_texts
@click.option(
    "--max-size", metavar="SIZE", callback=_bytes, help="Stop the cache growing past this."
)
@click.option("--max-body", metavar="SIZE", default="8MiB", callback=_bytes)
@click.option("--max-inputs", type=click.IntRange(1), default=Limits.inputs, metavar="N")
@click.option("--max-queue", type=click.IntRange(1), default=Limits.queue, metavar="N")
def serve(
    flags: dict[str, Any], host: str, port: int, api_key: str | None, run: str | None, **given: Any
) -> None:
    """Serve the cache over HTTP, in OpenAI's and TEI's protocols."""
    from embedcache.service import server

    server.check_exposure(host, api_key, given["no_auth"])
    for module in ("fastapi", "uvicorn", "prometheus_client", "orjson"):
        require(module, "service")
    from embedcache.service.app import create_app
    from embedcache.service.state import Service
    from embedcache.spec import Options
    from embedcache.store.catalog import cache_root

    root = cache_root(given["shards"])
    score = run and pkgutil.resolve_name(SCORING_FUNCTION)(
        run,
        root,
        device=given["device"],
        encode=not given["read_only"],
        keep=given["max_size"] is None and not given["no_texts"],
    )
    service = Service(
        root,
        models=given["model"],
        spaces=given["space"],
        options=Options(**flags),
        aliases=given["alias"],
        limits=Limits(
            given["max_body"], given["max_inputs"], given["max_queue"], given["max_size"]
        ),
        revision=given["revision"],
        device=given["device"],
        read_only=given["read_only"],
        keep_texts=not given["no_texts"],
        score=score or None,
    )
    server.run(create_app(service, api_key or None), host, port)
