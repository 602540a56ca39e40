"""MkDocs hooks that bring the README, the changelog and the examples into the site."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
# Each file outside docs/, and its place in the site.
PLACES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "LICENSE": "LICENSE.txt",
    **{f"examples/{path.name}": f"examples/{path.name}" for path in (ROOT / "examples").iterdir()},
}
SOURCES = {place: source for source, place in PLACES.items()}


def on_files(files, config):
    for source, place in PLACES.items():
        files.append(File.generated(config, place, abs_src_path=str(ROOT / source)))
    return files


def on_page_markdown(markdown, page, **_):
    """Links are written for the repository, where they must work too."""
    place = page.file.src_uri
    folder = posixpath.dirname(SOURCES.get(place, f"docs/{place}"))

    def moved(link):
        target = posixpath.normpath(posixpath.join(folder, link[1]))
        target = PLACES.get(target, target.removeprefix("docs/"))
        return "](" + posixpath.relpath(target, posixpath.dirname(place) or ".")

    return re.sub(r"\]\((?!https?:)([^)#]+)", moved, markdown)
