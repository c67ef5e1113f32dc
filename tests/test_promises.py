"""What a release promises. A line may be added to `expected/promises.txt`; none may be changed or removed."""

import inspect
import json
import os
import re

import click

import hlodiff
from hlodiff._cli.commands import commands
from hlodiff._explain.catalogue import NAMES
from tests.hunting import BAD, GOOD, pipeline
from tests.paths import EXAMPLE, FIXTURES, ROOT

BEFORE, AFTER = EXAMPLE / "before", EXAMPLE / "after"
PROMISES = ROOT / "tests/expected/promises.txt"
LATER_RULES = ("host-callback", "precision-raised", "scope-added")  # than that file
FORMATS = FIXTURES / "formats"


def bare_signature(function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def signatures(name, function):
    """Also each that it had before optional arguments were added at its end."""
    signature = bare_signature(function)
    yield f"python {name}{signature}"
    for line in PROMISES.read_text().splitlines():
        start = line.removeprefix(f"python {name}").removesuffix(")")
        if start[:1] == "(" and re.fullmatch(re.escape(start) + r"(, \w+=[^,]+)+\)", signature):
            yield line


def python_names():
    for name in hlodiff.__all__:
        value = getattr(hlodiff, name)
        if inspect.isfunction(value):
            yield from signatures(name, value)
        else:
            yield f"python {name}"
    owner = None
    for first, *cells in (
        row.split("|")[1:] for row in (ROOT / "docs/api.md").read_text().splitlines() if row[:1] == "|"
    ):
        owner = first.strip(" `") or owner
        if inspect.isclass(getattr(hlodiff, owner, None)):
            for attribute in re.findall(r"`(\w+)(?:\(\))?`", cells[0].partition(", each")[0]):
                kind = getattr(hlodiff, owner)
                assert hasattr(kind, attribute) or attribute in kind.__dataclass_fields__, (owner, attribute)
                yield f"python {owner}.{attribute}"
    yield f"python RuleContext.report{bare_signature(hlodiff.RuleContext.report)}"


def options():
    context = click.Context(commands)
    for name in commands.list_commands(context):
        for parameter in commands.get_command(context, name).params:
            choices = "|".join(getattr(parameter.type, "choices", ()))
            yield f"command {name} {' '.join(parameter.opts)} {choices}".strip()


def fields(value, path):
    if isinstance(value, list):
        return {field for item in value for field in fields(item, path)}
    if not isinstance(value, dict) or path.endswith(("kernels_by_kind", ".diff")):
        return {path}
    return {path, *(field for key, item in value.items() for field in fields(item, f"{path}.{key}"))}


def json_fields(cli, tmp_path):
    traced, torch = FIXTURES / "traces/donation", FIXTURES / "torch_xla/sampler"
    for name, model in (("a", "old"), ("b", "new")):
        (tmp_path / f"{name}.csv").write_text(f"name,abs_latency\nboth,1.5\n{model},2.5\n")
    for arguments in (
        ("diff", BEFORE, AFTER),
        (
            "diff",
            traced / "before",
            traced / "after",
            "--profile",
            traced / "before/profile",
            traced / "after/profile",
        ),
        ("diff", FIXTURES / "gpu_donation/before", FIXTURES / "gpu_donation/after"),
        ("ls", AFTER),
        ("show", AFTER),
        ("check", AFTER),
        ("top", traced / "after/profile", "--hlo", traced / "after"),
        ("steps", torch),
        ("metrics", torch / "metrics/step_11.txt", torch / "metrics/step_12.txt"),
        ("metrics", tmp_path / "a.csv", tmp_path / "b.csv"),
        ("passes", pipeline(tmp_path / "a", ("x", GOOD)), pipeline(tmp_path / "b", ("x", BAD))),
        ("history", BEFORE, AFTER),
        ("extract", AFTER, "--kernel", "fusion.13"),
    ):
        yield from sorted(fields(cli(*arguments, "--json").json, f"json {arguments[0]}"))


def test_the_public_surface(cli, tmp_path):
    lines = sorted(
        {*python_names(), *options(), *json_fields(cli, tmp_path), *(f"rule {name}" for name in NAMES)}
    )
    file = PROMISES
    if os.environ.get("UPDATE_EXPECTED"):  # only ever adds
        file.write_text("\n".join(sorted({*lines, *file.read_text().splitlines()})) + "\n")
    assert lines == file.read_text().splitlines()


def test_an_accepted_findings_file_of_version_1_still_accepts():
    assert hlodiff.diff(BEFORE, AFTER, accepted=FORMATS / "accepted-1.json").findings[-1].accepted
    for folder in (FIXTURES / "rules").glob("*/"):
        if folder.is_dir() and folder.name not in ("__pycache__", *LATER_RULES):
            sides = (next(folder.glob(f"{variant}*")) for variant in ("base", "fires"))
            hlodiff.assert_no_new_warnings(*sides, accepted=FORMATS / "accepted-1.json")


def test_a_report_of_schema_1_has_no_field_that_is_gone():
    stored, current = (
        json.loads((FORMATS / "report-1.json").read_text()),
        hlodiff.diff(BEFORE, AFTER).to_dict(),
    )
    assert stored["schema"] == current["schema"]
    assert fields(stored, "") <= fields(current, "")
