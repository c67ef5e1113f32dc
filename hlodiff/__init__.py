"""Compare XLA HLO dumps from two builds: what changed, what it costs, and where in your code.

The names here are the whole public interface. Everything in a module whose name starts with `_` is private.
"""

from hlodiff._errors import HloDiffError
from hlodiff._version import __version__

TYPE_CHECKING = False  # importing `typing` would delay the handling of Ctrl-C
if TYPE_CHECKING:
    from hlodiff._api import assert_no_new_warnings, diff, load, parse, recompile
    from hlodiff._compare.result import Diff, Group, ModuleDiff
    from hlodiff._explain.finding import Finding
    from hlodiff._explain.user_rules import RuleContext
    from hlodiff._inputs.build import Build
    from hlodiff._ir.model import Computation, Instruction, Module
    from hlodiff._ir.shape import Shape

__all__ = [
    "Build",
    "Computation",
    "Diff",
    "Finding",
    "Group",
    "HloDiffError",
    "Instruction",
    "Module",
    "ModuleDiff",
    "RuleContext",
    "Shape",
    "__version__",
    "assert_no_new_warnings",
    "diff",
    "load",
    "parse",
    "recompile",
]

# Imported on first use, so that `hlodiff --help` loads none of them.
_HOMES = {
    **dict.fromkeys(("assert_no_new_warnings", "diff", "load", "parse", "recompile"), "_api"),
    **dict.fromkeys(("Diff", "Group", "ModuleDiff"), "_compare.result"),
    **dict.fromkeys(("Computation", "Instruction", "Module"), "_ir.model"),
    "Build": "_inputs.build",
    "Finding": "_explain.finding",
    "RuleContext": "_explain.user_rules",
    "Shape": "_ir.shape",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module 'hlodiff' has no attribute {name!r}")
        return getattr(import_module(f"hlodiff.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return list(__all__)
