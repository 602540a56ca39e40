"""The flags that commands share, and how results are printed."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from embedcache.commands.help import Flag, Heading
from embedcache.spec import LONG_RULES, POOLS, PRECISIONS, STORE_DTYPES

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CELL_CHARS = 200

shards = click.option(
    "--shards", metavar="DIR", help="The cache folder.  [default: $EMBEDCACHE_DIR, else ./shards]"
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
device = Heading.ENCODER.option(
    "--device", default="auto", metavar="D", help="auto, cpu, mps, cuda or cuda:N.  [default: auto]"
)
model = click.option(
    "--model", metavar="M", help="The encoder: a hub name, a model's folder, or word vectors."
)
revision = Heading.ENCODER.option(
    "--revision", metavar="REV", help="The model's branch, tag or commit on the hub."
)
SPACE_HELP = "Pick cached vectors by their space's id, as `info` shows it, or by their model."
spaces = Heading.ENCODER.option(
    "--space", multiple=True, metavar="S", help=f"{SPACE_HELP} Repeatable."
)
no_texts = click.option("--no-texts", is_flag=True, help="Store no texts, only their hashes.")
seed = Heading.TRAINING.option(
    "--seed",
    type=click.IntRange(0, 2**31 - 1),
    default=0,
    show_default=True,
    metavar="N",
    help="The random seed.",
)


def assignments(_: click.Context, option: Any, values: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in value for value in values):
        raise click.BadParameter(f"write it as {option.metavar}.")
    return dict(value.split("=", 1) for value in values)


def byte_count(_: click.Context, __: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", value.lower())):
        raise click.BadParameter("write a size such as 500MB or 2GiB.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def gathered(name: str, convert: Callable[..., Any], *options: Any) -> Decorator:
    """Add options to a command, which gets them as the one argument `name`."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def call(**given: Any) -> Any:
            values = {option.name: given.pop(option.name) for option in options}
            return command(**given, **{name: convert(**values)})

        # Click lists a function's options in reverse.
        vars(call)["__click_params__"] = [
            *vars(command).get("__click_params__", []),
            *options[::-1],
        ]
        return call

    return decorate


def _option(heading: Heading, flag: str, help: str, **more: Any) -> click.Option:
    return Flag([flag], heading=heading, help=help, **more)


def encoder(many: bool) -> Decorator:
    """The flags that decide a vector, as `flags`. With `many`, --pool and --layer repeat."""
    option, again = functools.partial(_option, Heading.ENCODER), " Repeatable." if many else ""
    return gathered(
        "flags",
        lambda **given: {k: v for k, v in given.items() if v is not False and v not in (None, ())},
        option(
            "--pool",
            f"How token states become one vector.{again}",
            type=click.Choice(POOLS),
            multiple=many,
        ),
        option(
            "--layer",
            f"The layer to read: 0 is the embeddings, -1 the last.{again}",
            type=int,
            metavar="N",
            multiple=many,
        ),
        option("--max-tokens", "The token limit.  [default: the model's]", type=int, metavar="N"),
        option(
            "--long",
            "What to do with a longer text.  [default: truncate]",
            type=click.Choice(LONG_RULES),
        ),
        option("--prompt", "Text to put before each text."),
        option("--prompt-name", "One of the model's own prompts, such as query.", metavar="NAME"),
        option("--normalize", "Scale vectors to unit length.", is_flag=True),
        option("--dim", "Keep only the first N dimensions.", type=int, metavar="N"),
        option(
            "--precision",
            "What the model computes in; int8 is fastest on a CPU.",
            type=click.Choice(PRECISIONS),
        ),
        option(
            "--store-dtype",
            "What vectors are stored in; fp16 halves the disk.",
            type=click.Choice(STORE_DTYPES),
        ),
    )


def upstream(command: Callable[..., Any]) -> Callable[..., Any]:
    """The flags that put --model behind an API. The command then gets `Upstream`s as `model`."""

    @functools.wraps(command)
    def call(api: dict[str, Any], model: Any, **given: Any) -> Any:
        url = api.pop("upstream")
        named = {"version": "upstream_version", "dimensions": "upstream_dimensions"}
        named["batch_size"] = "upstream_batch"
        options = {name: api[flag] for name, flag in named.items() if api[flag] is not None}
        if url is None and options:
            raise click.UsageError("the --upstream-* flags describe an API; add --upstream URL.")
        if url is not None:
            from embedcache.encoders.remote import Upstream

            if isinstance(model, tuple):
                model = tuple(Upstream(url, name, **options) for name in model or [""])
            else:
                model = Upstream(url, model, **options)
        return command(model=model, **given)

    option = functools.partial(_option, Heading.API)
    count = {"type": click.IntRange(1), "metavar": "N"}
    return gathered(
        "api",
        dict,
        option(
            "--upstream",
            "Get --model's vectors from this OpenAI-compatible API, with the key in "
            "$EMBEDCACHE_UPSTREAM_KEY.",
            metavar="URL",
        ),
        option(
            "--upstream-version",
            "Raise it when the provider's model changes.  [default: 1]",
            metavar="V",
        ),
        option("--upstream-dimensions", "The width to ask the API for.", **count),
        option("--upstream-batch", "Texts in one request.  [default: 256]", **count),
    )(call)


def _reader(**given: Any) -> Any:
    from embedcache.tables import Reader, ReadOptions

    for flag in {"raters", "abstain"} & {*given}:
        listed = ",".join(given[flag]).split(",")
        given[flag] = tuple(name.strip() for name in listed if name.strip())
    return Reader(ReadOptions(**given))


def reading(labels: bool, fields: bool = False) -> Decorator:
    """The flags that settle how a file is read, as `reader`."""
    column = functools.partial(_option, Heading.COLUMNS, metavar="COLUMN")
    votes = functools.partial(_option, Heading.VOTES, metavar="COLUMN")
    file = functools.partial(_option, Heading.FILES)
    more = "A further input: a text, a number or a category" if labels else "A further text column"
    field = Flag(
        ["--field", "fields"],
        heading=Heading.COLUMNS,
        help=f"{more}. Repeatable.",
        multiple=True,
        metavar="COLUMN",
    )
    label = column("--label", "The column of labels. Repeat it for one-hot columns.", multiple=True)
    about_labels = (
        column("--group", "Score each value of this column apart, such as each language."),
        column("--block", "Never split up rows with the same value here, such as an author's."),
        votes("--raters", "One column of votes for each rater.", metavar="A,B,C", multiple=True),
        votes("--votes", "A column with a list of votes in each cell."),
        votes("--rater", "Who voted: one vote a row, or with --votes, a list of names."),
        votes(
            "--abstain",
            "A label or vote that means no answer, or a list of them.",
            metavar="VALUE",
            multiple=True,
        ),
        file("--decimal", "The decimal mark.", type=click.Choice([".", ","])),
    )
    formats = ("csv", "tsv", "json", "jsonl", "xlsx", "parquet", "text")
    return gathered(
        "reader",
        _reader,
        column("--column", "The column of texts, by name or number. Repeatable.", multiple=True),
        *([label] if labels else ()),
        column("--text-a", "The column of each pair's first text."),
        column("--text-b", "The column of each pair's second text."),
        *([field] if labels or fields else ()),
        column("--id", "The column of row ids."),
        column(
            "--span",
            "A target word's offsets, for each text column: a column of start:end, two columns "
            "as START:END, or `none`.",
            multiple=True,
        ),
        *(about_labels if labels else ()),
        file("--sheet", "A workbook's sheet, or a JSON object's list of rows.", metavar="NAME"),
        file(
            "--input-format",
            "The file type, if its name does not tell.",
            type=click.Choice(formats),
        ),
        file("--encoding", "The encoding, if not UTF-8, UTF-16 or Windows-1252.", metavar="NAME"),
        file("--separator", "One character, or `tab`.", metavar="CHAR"),
        file("--no-quoting", "Treat quotes as plain text.", is_flag=True),
        file("--header-row", "The header's line or row.", type=click.IntRange(1), metavar="N"),
        file("--no-header", "The first row is data; columns go by number.", is_flag=True),
        file("--skip-bad-rows", "List bad rows and go on without them.", is_flag=True),
    )


def echo(text: str, err: bool = False) -> None:
    """Print with control codes escaped, so that no user's text can command the terminal."""
    click.echo(_CONTROL.sub(lambda code: ascii(code[0])[1:-1], text), err=err)


def show(result: dict[str, Any], as_json: bool, text: str, reader: Any = None) -> None:
    """Print a command's result, as JSON or as text."""
    if reader is not None and reader.options.skip_bad_rows:
        skipped = list(dict.fromkeys(reader.skipped))
        result = {**result, "skipped": len(skipped), "skipped_rows": skipped}
        echo(f"Bad rows skipped: {len(skipped)}.", err=True)
    echo(json.dumps(result, allow_nan=False) if as_json else text)


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Aligned columns, in which each cell is one line and a long one loses its middle."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    text = "-" if value is None else str(value)
    if len(text) > _CELL_CHARS:
        text = f"{text[: _CELL_CHARS - 43]}...{text[-40:]}"
    return re.sub(r"[\t\n\r]+", " ", text)


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"
