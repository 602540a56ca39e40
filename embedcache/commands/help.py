"""How `--help` is laid out: flags under headings, whole summaries, and an example."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

import click

from embedcache.commands.examples import example_for


class Heading(Enum):
    """In the order in which they are shown. A plain `click.option` goes under the first."""

    COMMON = "Options"
    COLUMNS = "Columns"
    CLASSES = "Classes and thresholds"
    TRAINING = "Training and validation"
    VOTES = "Raters' votes"
    STORAGE = "What is stored"
    NETWORK = "Network and limits"
    CLUSTER = "Several machines"
    ENCODER = "Encoder"
    API = "Paid API"
    FILES = "File format, if it is not detected"

    def option(self, *names: str, **attributes: Any) -> Any:
        """As `click.option`, for a flag under this heading."""
        return click.option(*names, cls=Flag, heading=self, **attributes)


class Flag(click.Option):
    def __init__(self, *arguments: Any, heading: Heading, **attributes: Any) -> None:
        super().__init__(*arguments, **attributes)
        self.heading = heading


class Command(click.Command):
    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_help_text(ctx, formatter)
        if example := example_for(ctx.command_path):
            with formatter.section("Example"):
                formatter.write(f"  {example}\n")  # Unwrapped, so that it can be copied.

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        for heading in Heading:
            under = (each for each in flags if getattr(each, "heading", Heading.COMMON) is heading)
            if rows := [row for each in under if (row := each.get_help_record(ctx))]:
                with formatter.section(heading.value):
                    formatter.write_dl(rows, col_max=24)


class Group(click.Group):
    command_class = Command

    def sections(self) -> Mapping[str, Iterable[str]]:
        """The commands' names under each heading."""
        return {"Commands": self.commands}

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for heading, names in self.sections().items():
            with formatter.section(heading):
                formatter.write_dl([(x.ljust(width), self._summary(ctx, x)) for x in names])

    def _summary(self, ctx: click.Context, name: str) -> str:
        return inspect.cleandoc(getattr(self.get_command(ctx, name), "help", "")).split("\n\n")[0]
