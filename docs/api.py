"""Prints docs/api.md from the public names' signatures and docstrings; `make docs` runs it."""

import ast
import importlib
import inspect
import textwrap

MODULES = (
    "embedcache",
    "embedcache.readers",
    "embedcache.integrations.sklearn",
    "embedcache.integrations.langchain",
    "trainers",
)
# Only our other layers call these.
INTERNAL = {"CacheGroup.model_of", "Reader.text_rows", "Scorer.outputs", "Scorer.reasons"}


def definition(thing):
    """From the source, so that the page is the same under every version of Python."""
    return ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(thing)))).body[0]


def signature(name, node):
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments = ast.unparse(node.args).removeprefix("self").removeprefix("cls").lstrip(", ")
    returns = "" if node.name == "__init__" else f" -> {ast.unparse(node.returns)}"
    return f"{name}({arguments}){returns}"


def verb_signature(name, verb):
    """Its keywords are the fields of its options."""
    whole = inspect.signature(verb)
    bare = [each.replace(annotation=each.empty) for each in whole.parameters.values()]
    return f"{name}{inspect.Signature(bare)} -> {whole.return_annotation}"


def block(*lines):
    wrapped = (textwrap.fill(line, 96, subsequent_indent="    ") for line in lines)
    return "```text\n{}\n```".format("\n".join(wrapped)) if lines else None


def describe_class(name, node):
    yield ast.get_docstring(node)
    fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
    yield block(*(text for each in fields if not (text := ast.unparse(each)).startswith("_")))
    for method in node.body:
        if not isinstance(method, ast.FunctionDef):
            continue
        if method.name == "__init__":
            yield block(signature(name, method))
        elif method.name.startswith("_") or f"{name}.{method.name}" in INTERNAL:
            continue
        elif any("property" in ast.unparse(each) for each in method.decorator_list):
            yield block(f"{name}.{method.name}: {ast.unparse(method.returns)}")
        else:
            yield block(signature(f"{name}.{method.name}", method))
        yield ast.get_docstring(method)


def describe(module, name):
    thing = getattr(module, name)
    if inspect.isclass(thing):
        yield f"### {name}"
        yield from describe_class(name, definition(thing))
    elif inspect.isfunction(thing):
        node = definition(thing)
        line = (
            verb_signature(name, thing) if "__signature__" in vars(thing) else signature(name, node)
        )
        yield from (f"### {name}", block(line), ast.get_docstring(node))
    elif isinstance(thing, str):
        yield from (f"### {name}", f"`{thing!r}`")


def reference():
    parts = ["# Python API", "Generated from the docstrings by `make docs`."]
    for module in map(importlib.import_module, MODULES):
        parts += [f"## {module.__name__}", module.__doc__]
        parts += [part for name in sorted(module.__all__) for part in describe(module, name)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
