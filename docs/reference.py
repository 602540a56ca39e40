"""Prints docs/commands.md from the commands' own --help; `make docs` runs it."""

import click

from embedcache.commands.main import cli


def sections(command, name, parent=None):
    context = click.Context(command, parent, name, terminal_width=96, **command.context_settings)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from sections(command.get_command(context, child), child, context)


def reference():
    start = "# Commands\n\nGenerated from `--help` by `make docs`.\n"
    return "\n".join([start, *sections(cli, "embedcache")])


if __name__ == "__main__":
    print(reference(), end="")
