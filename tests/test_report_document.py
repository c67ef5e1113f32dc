"""The document model: how a first screen is cut, and that each writer keeps text as text."""

import random
import re
from itertools import pairwise

import pytest

from hlodiff._cli import experiment
from hlodiff._report.budget import Budget
from hlodiff._report.document import Card, Code, Column, Row, Section, Source, Text, numbers
from hlodiff._report.writers.html import cell_html
from hlodiff._report.writers.markdown import markdown_text
from hlodiff._report.writers.terminal import terminal_text

MARKUP = "[bold]a[/bold] :smile: <b>b</b> *c* |d| ```"


def cards(count, words=40):
    return [
        Card(f"{n}. warning", "rule", body=[Text("word " * words)], noun="warning")
        for n in range(1, count + 1)
    ]


def table(count, **limits):
    rows = [Row([str(n), f"row{n}"], rank=-n) for n in range(count)]
    return Section(rows, "Rows", [*numbers("n"), Column("name")], "row", **limits)


def test_the_lowest_ranks_are_kept_in_their_own_order():
    assert terminal_text([table(5, most=2)]).splitlines() == [
        "Rows:",
        "   n  name",
        "   3  row3",
        "   4  row4",
        "",
        "3 rows not shown (--all)",
    ]


def test_a_long_section_leaves_room_for_a_later_one():
    text = terminal_text([Section(cards(100)), table(100, least=5)])
    assert len(re.findall(r"row\d+", text)) >= 5 and text.startswith("1. warning")


def test_later_findings_shrink_to_their_headings():
    lines = terminal_text([Section(cards(8, words=130), least=8)]).splitlines()
    detailed = [after.startswith("   word") for line, after in pairwise(lines) if ". warning" in line]
    assert len(detailed) == 8 and detailed[0] and not detailed[-1]
    assert detailed == sorted(detailed, reverse=True)
    assert lines[-1] == "details not shown (--all)"


@pytest.mark.parametrize("seed", range(12))
def test_any_document_fits_one_screen_and_counts_the_rest(seed):
    rng = random.Random(seed)
    width, findings, rows = rng.choice([30, 60, 110]), rng.randrange(1, 60), rng.randrange(1, 60)
    document = [
        Section([Text("intro " * rng.randrange(1, 400))]),
        Section(cards(findings, rng.randrange(1, 300)), least=rng.randrange(5)),
        table(rows, least=rng.randrange(5)),
    ]
    text = terminal_text(document, width=width)
    assert len(text.splitlines()) <= 50 and max(map(len, text.splitlines())) <= width
    closing = " ".join(text.rpartition("\n\n")[2].split())
    for noun, shown, total in (("warning", r"\d\. warning", findings), ("row", r"row\d", rows)):
        hidden = re.search(rf"(\d+) {noun}", closing) if "not shown" in closing else None
        assert len(re.findall(shown, text)) + (int(hidden[1]) if hidden else 0) == total


def test_a_narrow_table_drops_optional_columns_and_keeps_line_numbers():
    columns = [*numbers("time"), Column("line", "place"), Column("source", optional=1)]
    row = Row(["1.00 ms", "/home/someone/project/models/decoder.py:1234", "x = attention(x, weights)"])
    assert (
        terminal_text([Section([row], columns=columns)], width=36).splitlines()[1] == "1.00 ms  …der.py:1234"
    )


def test_markup_stays_text_in_every_block():
    parts = [Text(MARKUP), Source(MARKUP, MARKUP, MARKUP), Code(MARKUP)]
    document = [
        Section([Text("heading"), *parts, Card("1. hint", MARKUP, MARKUP, MARKUP, body=parts)], MARKUP),
        Section([Row([MARKUP] * 2, MARKUP)], columns=[Column(MARKUP), Column("name", "name")]),
    ]
    assert terminal_text(document, True, width=300).count(MARKUP) == 18
    assert cell_html(document).count(MARKUP.replace("<", "&lt;").replace(">", "&gt;")) == 18
    parser = pytest.importorskip("markdown_it").MarkdownIt().enable("table")
    assert (
        parser.render(markdown_text(document, True)).count(MARKUP.replace("<", "&lt;").replace(">", "&gt;"))
        == 18
    )


def test_a_budget_keeps_the_best_in_their_own_order_and_counts_the_others():
    budget = Budget("--json")
    assert budget.take([3, 8, 1], 3, "row") == [3, 8, 1] and not budget.sentence
    assert budget.take([3, 8, 1, 6, 2], 2, lambda n: "odd row" if n % 2 else "row", lambda n: -n) == [8, 6]
    assert budget.sentence == "2 odd rows and 1 row not shown (--json)"


def test_a_condensed_section_stands_in_unless_all_is_shown():
    document = [Section([Text("one"), Text("two")], condensed=Section([Text("both")]))]
    assert (terminal_text(document), terminal_text(document, True)) == ("both", "one\ntwo")


def test_the_rest_of_an_experiment_is_in_its_json_since_it_has_no_option_to_show_all(capsys):
    experiment.show({}, [table(5, most=2)], None, as_json=False)
    assert capsys.readouterr().out.endswith("3 rows not shown (--json)\n")


def test_text_wraps_by_the_columns_that_its_characters_take():
    document = [Section([Text(f"in {'层' * 15} of a-b/c 模型 again")])]
    assert terminal_text(document, width=20).split("\n") == [
        "in",
        "层" * 10,
        f"{'层' * 5} of a-b/c",
        "模型 again",
    ]


def test_a_word_that_fills_whole_lines_leaves_no_blank_one():
    word = "x" * 120
    lines = terminal_text([Section([Text(f"{word} {word}")])], width=60).split("\n")
    assert lines == ["x" * 60] * 4
