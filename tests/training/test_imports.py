"""`lint-imports` limits the modules that are imported; these tests limit the names."""

import ast
import importlib
import inspect
import subprocess
import sys

from helpers import ROOT

import trainers


def private_names(source, package):
    """The names that `source` takes from a package's modules, and that no `__all__` lists."""
    nodes, modules, used = list(ast.walk(ast.parse(source))), {package: package}, []
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == package:
            for each in node.names:
                scope = {}
                exec(f"from {node.module} import {each.name} as found", scope)
                if inspect.ismodule(scope["found"]):
                    modules[each.asname or each.name] = scope["found"].__name__
                else:
                    used.append((node.module, each.name))
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules:
            used.append((modules[node.value.id], node.attr))
    return {
        f"{module}.{name}"
        for module, name in used
        if name not in ("__version__", *getattr(importlib.import_module(module), "__all__", ()))
        and not module.startswith(
            "embedcache.commands."
        )  # The two packages share one command line.
    }


def test_the_check_finds_private_names():
    source = "from embedcache import Cache, files\nfrom embedcache.files import Path\nfiles.secrets"
    found = private_names(source, "embedcache")
    assert found == {"embedcache.files.Path", "embedcache.files.secrets"}


def test_the_best_recipes_use_only_the_trainers_public_names():
    sources = [path.read_text("utf-8") for path in (ROOT / "benchmarks").glob("best*.py")]
    assert sources and not [source for source in sources if private_names(source, "trainers")]


def test_every_benchmark_can_be_imported():
    names = sorted(path.stem for path in (ROOT / "benchmarks").glob("*.py"))
    command = [sys.executable, "-c", f"import {', '.join(names)}"]
    done = subprocess.run(command, cwd=ROOT / "benchmarks", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_public_name_has_a_docstring():
    things = [getattr(trainers, name) for name in trainers.__all__]
    members = [vars(thing).items() for thing in things if inspect.isclass(thing)]
    things += [value for each in members for name, value in each if value and name[0] != "_"]
    assert [thing for thing in things if not thing.__doc__] == []
