"""The command table, and the one place where errors become messages and exit codes."""

from __future__ import annotations

import gc
import logging
import os
import pkgutil
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

import embedcache
from embedcache.commands.examples import example_for
from embedcache.commands.flags import echo
from embedcache.commands.help import Group
from embedcache.errors import EmbedcacheError, UsageError, first_line

# Commands are named as strings, and imported only when they are called.
SECTIONS = {
    "Train a model": {
        "train": "trainers.commands.train:train",
        "tune": "trainers.commands.train:tune",
        "compare": "trainers.commands.compare:compare",
        "data": "trainers.commands.data:data",
    },
    "Inspect the results": {
        "runs": "trainers.commands.reports:runs",
        "report": "trainers.commands.reports:report",
        "evaluate": "trainers.commands.runs:evaluate",
    },
    "Predict and ship": {
        "predict": "trainers.commands.runs:predict",
        "distill": "trainers.commands.ship:distill",
        "bundle": "trainers.commands.ship:bundle",
        "serve": "embedcache.commands.serve:serve",
    },
    "Encode and search texts": {
        "build": "embedcache.commands.build:build",
        "search": "embedcache.commands.search:search",
        "duplicates": "embedcache.commands.search:duplicates",
        "index": "embedcache.commands.search:index",
        "export": "embedcache.commands.store:export",
        "word-vectors": "embedcache.commands.build:word_vectors",
    },
    "Maintain the cache": {
        "info": "embedcache.commands.store:info",
        "verify": "embedcache.commands.store:verify",
        "compact": "embedcache.commands.store:compact",
        "merge": "embedcache.commands.store:merge",
        "remove": "embedcache.commands.store:remove",
        "prune": "embedcache.commands.store:prune",
    },
}
COMMANDS = {name: target for section in SECTIONS.values() for name, target in section.items()}
SCORER = "trainers:Scorer"


class _Table(Group):
    def sections(self) -> Mapping[str, Iterable[str]]:
        return SECTIONS

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(COMMANDS[cmd_name]) if cmd_name in COMMANDS else None


@click.group(
    cls=_Table,
    epilog="`embedcache COMMAND --help` shows a command's flags.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(embedcache.__version__, prog_name="embedcache")
@click.option(
    "--debug", is_flag=True, expose_value=False, help="Show tracebacks, with any command."
)
def cli() -> None:
    """Encode texts once, then train and ship classifiers and scorers from the cached vectors."""


def main(args: Sequence[str] | None = None) -> None:
    run(cli, "embedcache", args)


def run(command: click.Command, name: str, args: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if args is None else args)
    end = words.index("--") if "--" in words else len(words)
    if debug := "--debug" in words[:end]:
        words.remove("--debug")
    _set_up(debug)
    try:
        sys.exit(command.main(words, prog_name=name, obj=tuple(words), standalone_mode=False))
    except click.ClickException as error:
        error.show()
        if isinstance(error, click.UsageError) and error.ctx is not None:
            example = example_for(error.ctx.command_path)
            if example and type(error) in (click.MissingParameter, click.UsageError):
                echo(f"For example:\n  {example}", err=True)
        sys.exit(error.exit_code)
    except click.Abort:
        echo("Aborted!", err=True)
        sys.exit(1)
    except Exception as error:
        if debug:
            raise
        echo(f"Error: {_explain(error)}", err=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _explain(error: Exception) -> str:
    if isinstance(error, EmbedcacheError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror}; check the path, its permissions and the free space."
    return f"{type(error).__name__}: {first_line(error)}; run with --debug to see where."


def _set_up(debug: bool) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    gc.set_threshold(20_000)  # Reading makes many small objects, and no cycles.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Commit and stop, as on Ctrl-C.
    for name in ("embedcache", "trainers"):
        logger = logging.getLogger(name)
        logger.setLevel(logging.DEBUG if debug else logging.INFO)
        logger.handlers = [_Messages()]
        logger.propagate = False


class _Messages(logging.Handler):
    def emit(self, record: Any) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        echo(prefix + record.getMessage(), err=True)
