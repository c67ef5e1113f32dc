"""Small builders for tests that write HLO by hand."""

import hlodiff

ADD = "%sum {\n  %a = f32[] parameter(0)\n  %b = f32[] parameter(1)\n  ROOT %c = f32[] add(%a, %b)\n}\n\n"


def text(body, helpers="", header=""):
    lines = "".join(f"  {line.strip()}\n" for line in body.strip().splitlines())
    return f"HloModule m{header}\n\n{helpers}ENTRY %main {{\n{lines}}}\n"


def module(body, helpers="", header=""):
    return hlodiff.parse(text(body, helpers, header))


def fused(name, body):
    return text(body).replace("HloModule m\n\nENTRY %main", f"%{name}") + "\n"


def statuses(result):
    """The groups that differ, as (status, before, after)."""
    return [(g.status, list(g.before), list(g.after)) for g in result.modules[0].groups if g.status != "same"]


def new_warnings(result):
    return [f for f in result.findings if f.is_new_warning]
