"""`hlodiff envs`"""

from __future__ import annotations

import click

from hlodiff._cli import output
from hlodiff._cli.exit_codes import SAME
from hlodiff._cli.options import json_option
from hlodiff._errors import HloDiffError


@click.command("envs", short_help="List or remove the jax releases that experiments installed.")
@click.option("--remove", multiple=True, metavar="WHAT", help="A release, a name from the list, or `all`.")
@json_option
def command(remove: tuple[str, ...], as_json: bool) -> int:
    """List the environments that experiments keep, or remove some.

    They are in HLODIFF_ENVS, or else in ~/.cache/hlodiff/envs. uv also keeps the downloads; `uv cache
    clean` removes those.
    """
    from hlodiff._experiments import environments
    from hlodiff._report.experiments import environments_report

    found = environments.installed()
    for wanted in remove:
        if wanted != "all" and not any(wanted in (e.release, e.path.name) for e in found):
            raise HloDiffError(f"no environment is called {wanted}. `hlodiff envs` lists them.")
    for environment in found:
        if {"all", environment.release, environment.path.name} & set(remove):
            environments.remove(environment)
            output.tell([f"removed {environment.path}"])
    rows = [
        {"name": e.path.name, "jax": e.release, "kind": e.kind, "bytes": e.bytes, "path": str(e.path)}
        for e in environments.installed()
    ]
    if as_json:
        output.show_json({"environments": rows})
    else:
        output.show_report(environments_report(rows, str(environments.home())), True)
    return SAME
