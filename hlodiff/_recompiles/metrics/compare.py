"""Reads two files, and compares them as metrics reports or as benchmark tables."""

from __future__ import annotations

import os

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File, is_archive
from hlodiff._inputs.torch_metrics import Report, plain_text, read_reports
from hlodiff._inputs.torch_tables import Table, read_table
from hlodiff._recompiles.metrics.reports import ReportDiff, compare_reports
from hlodiff._recompiles.metrics.tables import TableDiff, compare_tables


def compare_measurements(before_path: str, after_path: str) -> ReportDiff | TableDiff:
    """Both paths hold metrics reports, or both hold benchmark tables."""
    before, after = _read(before_path), _read(after_path)
    if isinstance(before, Table) and isinstance(after, Table):
        return compare_tables(before, after)
    if isinstance(before, Table) or isinstance(after, Table):
        table, report = (before_path, after_path) if isinstance(before, Table) else (after_path, before_path)
        problem = f"{table} is a benchmark table and {report} is a metrics report."
        raise HloDiffError(f"{problem} Name two of one kind.")
    notes = []
    for path, reports in ((before_path, before), (after_path, after)):
        if len(reports) > 1:
            notes.append(f"{path} holds {len(reports)} reports; the last is compared.")
        if reports[-1].lacks("UncachedCompile"):
            notes.append(f"{path} is not a whole report, so what it leaves out is unknown, not zero.")
    return compare_reports(before[-1], after[-1], notes)


def _read(path: str) -> list[Report] | Table:
    if os.path.isdir(path):
        raise HloDiffError(f"{path}: is a folder. Name one metrics report or benchmark table in it.")
    file = File.at(path)
    if is_archive(file):
        raise HloDiffError(f"{file.label}: is an archive or a workbook. Unpack it, or save the sheet as CSV.")
    text = plain_text(file.text())
    found = read_reports(text, file.label) or read_table(text, file.label)
    if not found:
        raise HloDiffError(
            f"{file.label}: holds neither a metrics report (`Metric: CompileTime`) nor a table with a `name` "
            "column. Save the text of torch_xla.debug.metrics.metrics_report(), or a benchmark's CSV file."
        )
    return found
