"""`--markdown`."""

from hlodiff._compare.result import Diff
from hlodiff._report.diff import diff_report
from hlodiff._report.writers.markdown import markdown_text


def diff_markdown(diff: Diff, show_all: bool) -> str:
    return markdown_text(diff_report(diff), show_all)
