"""The manual's commands and examples run, and its reference and links are current."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from string import Template

import pytest
from helpers import ROOT, cli, spawn

from embedcache.commands.examples import EXAMPLES

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(bash|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.hub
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
            line = Template(line).substitute(variables)
            if "=" in (first := shlex.split(line)[0]):
                variables.update([first.split("=", 1)])
            else:
                run_line(line)


@pytest.mark.parametrize(
    ("script", "page"), [("reference", "commands"), ("settings", "settings"), ("api", "api")]
)
def test_a_generated_page_is_current(script, page):
    generated = runpy.run_path(ROOT / f"docs/{script}.py")["reference"]()
    assert (ROOT / f"docs/{page}.md").read_text("utf-8") == generated, "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:  # A heading's anchor leaves out its punctuation.
            headings = re.findall(r"(?m)^#+ (.+)", (page.parent / target).read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_site_builds_and_loads_nothing_from_third_parties():
    build = "-m", "mkdocs", "build", "-f", ROOT / "mkdocs.yml", "--site-dir", Path("site").resolve()
    subprocess.run([sys.executable, *build], check=True, capture_output=True)
    pages = {path.name: path.read_text("utf-8") for path in Path("site").glob("*.html")}
    assert "Try it" in pages["index.html"] and Path("site/examples/votes.csv").is_file()
    assert "mkdocs-search-results" in pages["search.html"], "docs/search.md would replace it"
    assert "confusion matrix" in Path("site/search/search_index.json").read_text()
    outside = re.compile(r"""<(?!a )[^>]*(?:src|href)=["']?(?:https?:)?//[^>]*""")
    assert not [tag for page in pages.values() for tag in outside.findall(page)]


def run_line(line, **keywords):
    program, *words = shlex.split(line)
    return cli(*{"embedcache": [], "train-mlp": ["train", "mlp"]}[program], *words, **keywords)


@pytest.mark.hub
def test_a_command_without_its_data_shows_an_example_that_runs():
    for name in ("train.csv", "test.csv", "votes.csv"):
        Path(name).symlink_to(ROOT / "examples" / name)
    for name, example in EXAMPLES.items():
        if name != "train-mlp":
            assert example in cli(*name.split(), code=2).err
        run_line(example)
    assert EXAMPLES["build"] in cli("build", "--model", "M", code=2).err
    code = "from trainers.commands.train import train_mlp; train_mlp()"
    assert EXAMPLES["train-mlp"] in spawn("-c", code, "--shards", "S").communicate()[1]
