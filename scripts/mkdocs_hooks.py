"""Lets the same Markdown pages work both in a checkout and as an offline site.

The README becomes the home page, each linked source file becomes a page of its own, and equations
are drawn at build time, so that the site needs no script from another host.
"""

import base64
import html
import io
import posixpath
import re
from pathlib import Path

from matplotlib import mathtext, rc_context
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.utils import get_relative_url

ROOT = Path(__file__).resolve().parent.parent
RELATIVE_LINK = re.compile(r"(?<=\]\()(?!\w+:)[\w./-]+(?=[)#])")
EQUATION = re.compile(r'(?<=class="arithmatex">)\\[(\[](.*?)\\[)\]](?=</)', re.DOTALL)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    def add_page(uri: str, text: str) -> File:
        page = File.generated(config, uri, content=text, inclusion=InclusionLevel.NOT_IN_NAV)
        files.append(page)
        return page

    def site_uri(path: str) -> str:
        """Where a path in the repository is in the site. MkDocs reports those that are missing."""
        if path == "README.md":
            return "index.md"
        if path.startswith("docs/") or not (ROOT / path).exists():
            return path.removeprefix("docs/")
        uri = f"source/{path}.md"
        if uri not in files.src_uris:
            add_page(uri, source_page(path))
        return uri

    def rewrite_links(page: File, folder: str) -> None:
        def rewritten(link: re.Match) -> str:
            path = posixpath.normpath(posixpath.join(folder, link[0]))
            return get_relative_url(site_uri(path), page.src_uri)

        page.content_string = RELATIVE_LINK.sub(rewritten, page.content_string)

    for page in files.documentation_pages():
        rewrite_links(page, posixpath.dirname(f"docs/{page.src_uri}"))
    rewrite_links(add_page("index.md", (ROOT / "README.md").read_text("utf-8")), "")
    return files


def source_page(path: str) -> str:
    """A listing of a file, or of each Python file in a directory."""
    sources = sorted((ROOT / path).glob("*.py")) if (ROOT / path).is_dir() else [ROOT / path]
    listings = [
        f'````{source.suffix[1:]} title="{source.name}"\n{source.read_text("utf-8")}````'
        for source in sources
    ]
    return "\n\n".join(["---\nsearch:\n  exclude: true\n---", f"# {path}", *listings])


def on_page_content(content: str, **_: object) -> str:
    return EQUATION.sub(lambda equation: equation_image(html.unescape(equation[1])), content)


def equation_image(latex: str) -> str:
    """An inline SVG. matplotlib knows only a subset of LaTeX, and raises an error on the rest."""
    svg = io.BytesIO()
    with rc_context({"mathtext.fontset": "cm", "font.size": 13, "savefig.transparent": True}):
        depth = mathtext.math_to_image(f"${latex}$", svg, format="svg")
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    style = f"vertical-align: {-depth}pt; max-width: none"
    return f'<img src="{source}" alt="{html.escape(latex)}" style="{style}">'
