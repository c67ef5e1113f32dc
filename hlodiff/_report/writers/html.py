"""Fills the HTML templates. Whatever is not `Markup` comes out as text."""

from __future__ import annotations

from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup

from hlodiff import _wording
from hlodiff._version import __version__


def render(template_name: str, **context: object) -> str:
    """Templates have `asset(name)`, and the filters `size`, `duration`, `counted`, `listed` and `clipped`."""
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
    environment.globals.update(asset=lambda name: Markup(_read(name)), version=__version__)
    for name in ("size", "duration", "counted", "listed", "clipped"):
        environment.filters[name] = getattr(_wording, name)
    return environment


def _read(name: str) -> str:
    return (resources.files("hlodiff._report") / "templates" / name).read_text(encoding="utf-8")


def _as_text(value: object) -> object:
    if isinstance(value, Markup):
        return Markup(_wording.printable(str(value)))
    return _wording.printable(value) if isinstance(value, str) else value
