"""`str(diff)`."""

from hlodiff._compare.result import Diff
from hlodiff._report.diff import diff_report
from hlodiff._report.screen import adapted
from hlodiff._report.writers.terminal import terminal_text

write_diff = adapted(lambda diff, _: diff_report(diff))


def plain_text(diff: Diff) -> str:
    return terminal_text(diff_report(diff))
