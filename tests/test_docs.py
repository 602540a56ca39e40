"""The manual's commands and examples run, and its reference and links are current."""

import re
import runpy
import shlex
from pathlib import Path
from string import Template

import pytest
from helpers import ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(bash|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_a_pages_blocks_run_in_order(page):
    Path("examples").symlink_to(ROOT / "examples")
    names, variables = {}, {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *words = shlex.split(Template(line).substitute(variables))
            if "=" in program:
                variables.update([program.split("=", 1)])
            else:
                cli(*{"embedcache": [], "train-mlp": ["train", "mlp"]}[program], *words)


def test_the_command_reference_is_current():
    generated = runpy.run_path(ROOT / "docs/reference.py")["reference"]()
    assert (ROOT / "docs/commands.md").read_text() == generated, "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        assert (
            not anchor
            or f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text().lower()
        )
