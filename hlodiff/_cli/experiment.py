"""What the commands that start compilers share."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from hlodiff._cli import output
from hlodiff._cli.exit_codes import SIGNAL_BASE
from hlodiff._cli.options import json_option, module_option

if TYPE_CHECKING:
    from hlodiff._experiments.case import Choices
    from hlodiff._experiments.compiler import Lab
    from hlodiff._experiments.processes import Listener
    from hlodiff._report.document import Document

_LONGEST_TIMEOUT = 10**6  # seconds; much more overflows the system's wait, which counts milliseconds
_RELEASE = "a jax release, or the path of a Python that has jax"

jax_option = click.option("--jax", metavar="V", help=f"The compiler: {_RELEASE} [the dump's].")
good_option = click.option("--good", metavar="V", help=f"Without the finding: {_RELEASE} [BEFORE's].")
bad_option = click.option("--bad", metavar="V", help="With the finding [AFTER's].")
device_option = click.option(
    "--device", metavar="D", help="cpu, a100, h100, v5e, ..., or a GPU's description file [the dump's]."
)
flag_option = click.option(
    "--flag", "flags", multiple=True, metavar="F", help="An XLA flag, over the dump's."
)
timeout_option = click.option(
    "--timeout",
    type=click.IntRange(1, _LONGEST_TIMEOUT),
    default=600,
    metavar="SECONDS",
    help="For each compile [600].",
)
budget_option = click.option(
    "--budget",
    type=click.IntRange(1),
    default=300,
    metavar="SECONDS",
    help="Start no trial after this long [300].",
)
_elided_option = click.option(
    "--allow-elided", is_flag=True, help="Go on although the dump hides the values of constants."
)


class TakesCommand(click.Command):
    """What follows `--` is the user's own command, and arrives as `program`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:cut])
        except click.UsageError as error:
            if cut == len(args) and "extra argument" in error.message:
                raise click.UsageError(f"{error.message}. Put -- before your own command.", ctx) from None
            raise
        ctx.params["program"] = args[cut + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        optional = not all(p.required for p in self.params if isinstance(p, click.Argument))
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]" if optional else "-- COMMAND..."]


def shared_options(command: Callable[..., int]) -> Callable[..., int]:
    """The options of every experiment on two builds."""
    for option in (
        json_option,
        timeout_option,
        _elided_option,
        flag_option,
        device_option,
        module_option,
    ):
        command = option(command)
    return command


def choices(options: dict[str, Any]) -> Choices:
    from hlodiff._experiments.case import Choices

    return Choices(options["module"], options["device"], options["flags"], options["allow_elided"])


def show(data: dict[str, Any], document: Document, lab: Lab, as_json: bool) -> None:
    if as_json:
        output.show_json({**data, "notes": lab.notes})
    else:
        output.show_report(document, rest="--json")  # these commands have no --all that shows more


def listener() -> Listener:
    from hlodiff._experiments.processes import Listener

    return Listener(lambda text: output.tell([text]), output.progress)


@contextmanager
def lab(timeout: int) -> Iterator[Lab]:
    from hlodiff._experiments.compiler import laboratory

    with cleaning_up(), laboratory(listener(), timeout) as opened:
        yield opened


@contextmanager
def cleaning_up() -> Iterator[None]:
    """Lets `kill` and a closed terminal unwind as Ctrl-C does, so that no child is left running."""

    def leave(number: int, _: object) -> None:
        raise SystemExit(SIGNAL_BASE + number)

    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    previous = {n: signal.signal(n, leave) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        output.progress("")
