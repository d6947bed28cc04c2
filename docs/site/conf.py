"""Sphinx's settings for the site, which `make docs` builds. The README is its first page."""

import re
import shutil
import sys
from html import escape
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert

sys.path.insert(0, str(Path(__file__).parent))

project = html_title = "torchtd"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "key_reference"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
smartquotes = False  # It would turn --help into a dash.

default_role = "literal"  # Docstrings put code in single backticks.
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
napoleon_use_ivar = True
suppress_warnings = ["ref.python"]  # Attributes of different classes may share a name.
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_math_renderer = "mathml"
html_show_copyright = html_copy_source = False
html_static_path, html_css_files = ["site.css"], ["site.css"]


def add_contents(app, page, source):
    """The sidebar has the sections and pages of the README's own list."""
    if page == root_doc:
        listing = source[0].partition("## Documentation")[2]
        for caption, rows in re.findall(r"(?m)^\| (\w[^|]*) \|.*\n((?:\|.*\n)+)", listing):
            pages = re.findall(r"(?m)^\| \[.*?\]\((.*?)\.md\)", rows)
            lines = ["```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```"]
            source[0] += "\n\n" + "\n".join(lines)


def write_mathml(writer, node):
    """Browsers draw MathML by themselves, so the site needs no script and works offline."""
    inline = isinstance(node, nodes.math)
    mathml = convert(node.astext(), display="inline" if inline else "block")
    if unknown := re.search(r"\\[a-zA-Z]+", mathml):
        raise ValueError(f"Cannot render {unknown[0]} in {node.astext()}")
    writer.body.append(f'<span title="{escape(node.astext())}">{mathml}</span>')
    raise nodes.SkipNode


def keep_as_text(app, kind, name, thing, options, lines):
    """Docstrings write |δ| and q* as mathematics does, but those are markup in reStructuredText."""
    outside_code = r"(`.*?`|>>>.*)|([|*])"
    lines[:] = [re.sub(outside_code, lambda x: x[1] or f"\\{x[2]}", line) for line in lines]


def add_index(app, error):
    if not error:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.connect("source-read", add_contents)
    app.connect("autodoc-process-docstring", keep_as_text, priority=400)  # Ahead of napoleon
    app.connect("build-finished", add_index)
