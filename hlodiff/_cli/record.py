"""`hlodiff record`"""

from __future__ import annotations

from pathlib import Path

import click

from hlodiff._cli import experiment, output
from hlodiff._errors import HloDiffError


@click.command("record", cls=experiment.TakesCommand, short_help="Run a program and leave a complete dump.")
@click.argument("folder", metavar="DIR")
@click.option(
    "--jax", metavar="V", help="Run with this release laid over your environment, or with this Python."
)
def command(folder: str, jax: str | None, program: list[str]) -> int:
    """Run COMMAND so that XLA dumps all that it compiles into DIR, which must be new or empty.

    \b
      hlodiff record before -- python train.py
      hlodiff record after --jax 0.9.2 -- python train.py

    The exit status is the command's.
    """
    from hlodiff._experiments.processes import ending
    from hlodiff._experiments.record import exit_status, in_foreground, record
    from hlodiff._wording import counted

    if not program:
        raise click.UsageError("Name the command after --, as in: hlodiff record DIR -- python train.py")
    with experiment.cleaning_up():
        done = record(Path(folder), program, jax, experiment.listener(), in_foreground)
    if done.dumps:
        processes = f" of {len(done.dumps)} processes" if len(done.dumps) > 1 else ""
        release = f" with jax {', '.join(done.jax)}" if done.jax else ""
        output.tell([f"recorded {counted(done.modules, 'module')}{processes}{release} in {folder}."])
    if done.status:
        fate = "the dump may be incomplete" if done.dumps else "nothing was dumped"
        output.tell([f"the command {ending(done.status)}, and {fate}."])
    elif not done.dumps:
        raise HloDiffError(
            "the command compiled nothing, so there is no dump. It must run JAX or PyTorch/XLA."
        )
    return exit_status(done.status)
