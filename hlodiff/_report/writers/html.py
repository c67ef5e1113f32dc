"""HTML for notebook cells and pages. Whatever is not `Markup` comes out as text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup, escape

from hlodiff import _wording
from hlodiff._report import limits
from hlodiff._report.budget import Budget, fitted
from hlodiff._report.document import ALL, Block, Document, Section, code_spans
from hlodiff._version import __version__

_AFTER_SEPARATOR = re.compile(r"(?<=[_/])(?=[^_/])")


class _Scrolling:
    """A notebook cell as a `Medium`. It scrolls, so only the sections' own limits count."""

    room = ALL
    folds = True

    def frame(self, section: Section) -> int:
        return 0

    def size(self, block: Block) -> int:
        return 1


def cell_html(document: Document, budget: Budget | None = None, figures: Sequence[str] = ()) -> str:
    """For a notebook. The figures follow the document."""
    sections = fitted(document, _Scrolling(), budget or Budget())
    return render("notebook.html", document=sections, figures=figures)


def render(template_name: str, **context: object) -> str:
    """Fills a file of `templates/`. `_environment` lists what every template can use."""
    return _environment().get_template(template_name).render(context)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        asset=lambda name: Markup(_read(name)), version=__version__, Budget=Budget, limits=limits
    )
    for name in ("size", "duration", "counted", "listed", "joined", "clipped"):
        environment.filters[name] = getattr(_wording, name)
    environment.filters.update(wrappable=_wrappable, prose=_prose)
    environment.tests["block"] = lambda block, kind: type(block).__name__ == kind
    return environment


def _wrappable(text: str) -> Markup:
    """Lets a long name wrap between its words, so that it never has to inside its number."""
    return Markup("<wbr>").join(_AFTER_SEPARATOR.split(text))


def _prose(text: str, backticks: bool = False) -> Markup:
    spans = code_spans(text) if backticks else [(text, False)]
    code = Markup("<code>{}</code>")
    return Markup().join(
        code.format(t) if is_code else escape(t.replace(" -> ", " → ")) for t, is_code in spans
    )


def _read(name: str) -> str:
    return (resources.files("hlodiff._report") / "templates" / name).read_text(encoding="utf-8")


def _as_text(value: object) -> object:
    if isinstance(value, Markup):
        return Markup(_wording.printable(str(value)))
    return _wording.printable(value) if isinstance(value, str) else value
