"""Rasa's training data, in YAML or its older Markdown: the examples of each intent."""

from __future__ import annotations

import re
from collections.abc import Iterator

from embedcache.errors import InputError, first_line
from embedcache.tables.rows import Record, Table
from embedcache.tables.streams import Lines

# [words](entity), [words]{"entity": ...} and [words][{...}, {...}]
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]+\)|\{[^{}]+\}|\[\s*\{[^\[\]]+\])")
_EXAMPLE = re.compile(r"\s*[-*+]\s*(\S.*)")
_Records = Iterator[tuple[str, Record]]


def parse(lines: Lines) -> Table | None:
    start = lines.start()
    if re.search(r"^nlu:\s*(#.*)?$", start, re.M) and re.search(r"^[ -]+examples:", start, re.M):
        return Table(lines.name, ["text", "intent"], _yaml(lines))
    if re.search(r"^## *intent:", start, re.M) and start.lstrip().startswith(("##", "<!--")):
        return Table(lines.name, ["text", "intent"], _markdown(lines))
    return None


def _row(example: str, intent: str) -> Record:
    return {"text": _ENTITY.sub(r"\1", example).strip(), "intent": intent}


def _yaml(lines: Lines) -> _Records:
    """Nodes keep their lines, and an intent named `no` stays a word."""
    import yaml

    def children(node: yaml.Node | None) -> dict[str, yaml.Node]:
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        return {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}

    def items(node: yaml.Node | None) -> list[yaml.Node]:
        # A node that aliases repeat is read once, lest a small file unfold into a huge one.
        return list(dict.fromkeys(node.value)) if isinstance(node, yaml.SequenceNode) else []

    try:
        document = yaml.compose("".join(lines), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{lines.name} line {mark.line + 1}" if mark else lines.name
        reason = getattr(error, "problem", None) or first_line(error)
        raise InputError(f"{place}: this is not YAML ({reason}); mend it.") from error
    for entry in map(children, items(children(document).get("nlu"))):
        intent, examples = entry.get("intent"), entry.get("examples")
        if not isinstance(intent, yaml.ScalarNode):  # A synonym, a regex or a lookup table
            continue
        if isinstance(examples, yaml.ScalarNode):
            for number, line in enumerate(examples.value.split("\n"), examples.start_mark.line + 2):
                if example := _EXAMPLE.match(line):
                    yield f"{lines.name} line {number}", _row(example[1], intent.value)
        for item in items(examples):
            text = children(item).get("text", item)
            words = text.value if isinstance(text, yaml.ScalarNode) else ""
            yield f"{lines.name} line {item.start_mark.line + 1}", _row(words, intent.value)


def _markdown(lines: Lines) -> _Records:
    intent = None
    for number, line in enumerate(lines, 1):
        line = re.sub(r"<!--.*?-->", "", line)
        if line.startswith("##"):
            kind, _, name = line.lstrip("# ").partition(":")
            intent = name.strip() if kind == "intent" else None
        elif intent and (example := _EXAMPLE.match(line)):
            yield f"{lines.name} line {number}", _row(example[1], intent)
