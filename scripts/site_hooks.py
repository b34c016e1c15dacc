"""MkDocs hooks that bring files from outside docs/ into the site.

The pages link to the README, the examples and so on by their paths in the repository, so that they
can be read there too. Here each such file becomes a page, and the links are pointed at it.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
TOP_PAGES = {"index.md": ROOT / "README.md", "contributing.md": ROOT / "CONTRIBUTING.md"}
LINK = re.compile(r"(?<=\]\()(?!https?:)[\w./-]+(?=[#)])")


def address_of(path: Path) -> str:
    """Where a file or folder of the repository is in the site."""
    for address, source in TOP_PAGES.items():
        if path == source:
            return address
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"source/{path.relative_to(ROOT).as_posix()}.md"


def listing(path: Path) -> str:
    """A page that shows a file, or each file in a folder."""
    files = [path] if path.is_file() else sorted(path.rglob("*"))
    page = f"---\nsearch:\n  exclude: true\n---\n# {path.relative_to(ROOT)}\n"
    for file in files:
        is_made = {"__pycache__", "node_modules"} & set(file.parts) or ".db" in file.suffix
        if file.is_file() and not is_made:
            language, title = file.suffix[1:] or "text", file.relative_to(ROOT)
            page += f'\n`````{language} title="{title}"\n{file.read_text()}`````\n'
    return page


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for address, source in TOP_PAGES.items():
        files.append(File.generated(config, address, abs_src_path=str(source)))
    sources = [Path(file.abs_src_path) for file in files.documentation_pages()]
    linked = {(s.parent / link).resolve() for s in sources for link in LINK.findall(s.read_text())}
    for path in sorted(linked):
        if path.exists() and address_of(path).startswith("source/"):
            unlisted = InclusionLevel.NOT_IN_NAV
            page = File.generated(
                config, address_of(path), content=listing(path), inclusion=unlisted
            )
            files.append(page)
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    if page.file.abs_src_path is None:  # a listing
        return markdown
    folder = Path(page.file.abs_src_path).parent

    def point(link: re.Match[str]) -> str:
        address = address_of((folder / link[0]).resolve())
        return os.path.relpath(address, os.path.dirname(page.file.src_uri) or ".")

    return LINK.sub(point, markdown)
