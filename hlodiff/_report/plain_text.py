"""`str(diff)`."""

from hlodiff._compare.result import Diff
from hlodiff._report.diff import diff_report
from hlodiff._report.writers.terminal import terminal_text


def plain_text(diff: Diff) -> str:
    return terminal_text(diff_report(diff))
