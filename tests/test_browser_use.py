"""Finding one's way in a long page: addresses, search, keys, Back, and a narrow window."""

from dataclasses import replace

import pytest

import hlodiff
from hlodiff._compare.verdict import verdicts
from hlodiff._report import limits
from tests.browser import PHONE, ROWS, column, expect, off_screen, opened
from tests.browser import browser as browser
from tests.browser import saved as saved
from tests.paths import EXAMPLE
from tests.test_report import founding, timed, with_module

LAYERS = 30


def layers(name, opcode, changed=range(LAYERS)):
    """Each layer has a kernel that changes, and one that does not, whose name the next layer's HLO holds."""
    text, entry, value = [f"HloModule {name}"], ["x = f32[64,32]{1,0} parameter(0)"], "x"
    for n in range(LAYERS):
        for kernel, root in (
            (f"act_fusion.{n}", opcode if n in changed else "tanh"),
            (f"input_scatter_fusion.{n}", "sine"),
        ):
            text.append(
                f"of_{kernel} {{\n p = f32[64,32]{{1,0}} parameter(0)\n ROOT r = f32[64,32]{{1,0}} {root}(p)\n}}"
            )
            metadata = f'metadata={{op_name="jit(f)/layer{n}/op"}}'
            entry.append(
                f"{kernel} = f32[64,32]{{1,0}} fusion({value}), kind=kLoop, calls=of_{kernel}, {metadata}"
            )
            value = kernel
    entry[-1] = f"ROOT {entry[-1]}"
    return "\n".join([*text, "ENTRY main {", *entry, "}"])


@pytest.fixture(scope="module")
def deep(saved):
    """Only the first few groups have a drawing of their own."""
    diff = hlodiff.diff(hlodiff.parse(layers("jit_old", "tanh")), hlodiff.parse(layers("jit_new", "negate")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "DRAWINGS", 3)
        return saved(diff.to_html())


@pytest.fixture(scope="module")
def report(saved):
    return saved(timed(founding()).to_html())


def group(page, kernel):
    return page.locator(f"#table > tbody[data-names~='{kernel}']")


def focused_kernel(page):
    return page.evaluate("document.activeElement.closest('tr')?.cells[2].textContent")


def test_the_address_follows_what_is_open(browser, deep):
    with opened(browser, deep, permissions=["clipboard-read", "clipboard-write"]) as page:
        first, second = group(page, "act_fusion.4"), group(page, "act_fusion.20")
        first.locator(".opener").click()
        second.locator("td").nth(2).click()
        address = f"#{second.get_attribute('id')}"
        assert page.url.endswith(address)
        second.get_by_text("Copy link").click()
        expect(second.locator(".copy")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == page.url
        second.locator(".opener").click()
        assert page.url.endswith(f"#{first.get_attribute('id')}")
        first.locator(".opener").click()
        assert "#" not in page.url
    with opened(browser, deep, address) as page:
        expect(group(page, "act_fusion.20").locator(".hlo")).to_be_in_viewport()


def test_a_name_is_found_first_whatever_its_status(browser, deep):
    with opened(browser, deep) as page:
        page.fill("#search", "input_scatter_fusion.1")
        assert column(page, 3)[0] == "input_scatter_fusion.1"
        expect(page.locator("#unhide")).to_have_text("Show 10 more matches hidden by the filters")
        page.click("#unhide")
        assert "input_scatter_fusion.19" in column(page, 3)
        page.fill("#search", "%act_fusion.21")
        assert column(page, 3) == ["act_fusion.21"]
        for name in ("jit_new", "jit_old"):
            page.fill("#search", name)
            assert page.locator(ROWS).count() == 2 * LAYERS


def test_escape_empties_the_box_and_the_filter(browser, deep):
    with opened(browser, deep) as page:
        page.keyboard.type("/act_fusion.21")
        assert page.locator(ROWS).count() == 1
        page.keyboard.press("Escape")
        assert (page.input_value("#search"), page.locator(ROWS).count()) == ("", LAYERS)


def test_j_goes_on_from_a_search_a_sort_or_a_link(browser, deep):
    with opened(browser, deep) as page:
        page.keyboard.type("/layer2")
        page.keyboard.press("Enter")
        page.keyboard.press("j")
        assert focused_kernel(page) == column(page, 3)[1]
        for key in ("/", "Escape", "j"):
            page.keyboard.press(key)
        assert focused_kernel(page) == column(page, 3)[0]
        for _ in range(2):
            page.get_by_role("button", name="After").click()
        page.keyboard.press("j")
        assert focused_kernel(page) == f"act_fusion.{LAYERS - 1}"
        address = f"#{group(page, 'act_fusion.20').get_attribute('id')}"
    with opened(browser, deep, address) as page:
        page.keyboard.press("j")
        kernels = column(page, 3)
        assert focused_kernel(page) == kernels[kernels.index("act_fusion.20") + 1]


def test_back_returns_to_the_place_and_the_filters(browser, report):
    with opened(browser, report) as page:
        page.fill("#search", "fusion.13")
        rows = column(page, 3)
        chip = page.locator(f"{ROWS} .chip").first
        chip.click()
        expect(chip).not_to_be_in_viewport()
        page.go_back()
        expect(chip).to_be_in_viewport()
        page.goto("about:blank")
        page.go_back()
        assert (page.input_value("#search"), column(page, 3)) == ("fusion.13", rows)
        expect(chip).to_be_in_viewport()


def test_nothing_lies_off_a_narrow_screen(browser, report, saved, cli):
    with opened(browser, report, viewport=PHONE) as page:
        group(page, "fusion.13").locator(".opener").click()
        assert page.locator("#table .open figure:visible").count() == 2
        assert off_screen(page) == []
    history = cli("history", *(EXAMPLE / side for side in ("before", "after") * 4), "--html=-").out
    with opened(browser, saved(history), viewport=PHONE) as page:
        assert off_screen(page) == []
        labels = page.locator(".lifetime h3 small").all_inner_texts()
        assert len(set(labels)) == len(labels) > 1


def test_every_row_opens(browser, deep):
    with opened(browser, deep) as page:
        page.select_option("#status", "")
        page.evaluate(
            "document.querySelectorAll('#table > tbody > tr:first-child').forEach((row) => row.click())"
        )
        assert page.locator(".detail:visible").count() == 2 * LAYERS
        assert page.locator("[data-status=changed] .hlo:visible").count() == LAYERS
        assert "--kernel input_scatter_fusion.3" in group(page, "input_scatter_fusion.3").inner_text()


def test_the_page_says_what_matters(browser, deep, saved):
    with opened(browser, deep) as page:
        assert "was jit_old" in page.inner_text("header")
        assert "`" not in page.inner_text("main") and "--module" in page.inner_text("#notes + ul")
    diff = timed(founding())
    noisy = with_module(diff, measured=replace(diff.modules[0].measured, real=False))
    noisy = replace(noisy, verdicts=verdicts(noisy.modules))
    with opened(browser, saved(noisy.to_html())) as page:
        assert "within noise" in page.locator(".figures > div").first.inner_text()
        assert all(text.startswith("2 kernels became 1") for text in column(page, 5))


def test_a_name_never_breaks_inside_its_number(browser, deep):
    with opened(browser, deep, viewport={"width": 920, "height": 800}) as page:
        page.select_option("#status", "")
        ends = page.locator("#table td:nth-child(3) span").evaluate_all(
            """(names) => names.map((name) => {
                const range = document.createRange();
                range.selectNodeContents(name.lastChild);
                return range.getClientRects().length;
            })"""
        )
        assert ends == [1] * 2 * LAYERS


def test_the_one_layer_that_changed_is_named_and_modules_are_links(browser, saved, tmp_path):
    for side, opcode in (("before", "tanh"), ("after", "negate")):
        (tmp_path / side).mkdir()
        (tmp_path / side / "step.hlo").write_text(layers("jit_step", opcode, changed=[7]))
        (tmp_path / side / "other.hlo").write_text(layers("jit_other", "cosine"))
    with opened(browser, saved(hlodiff.diff(tmp_path / "before", tmp_path / "after").to_html())) as page:
        assert "Only layer7 changed" in page.inner_text("header")
        page.locator(".modules a", has_text="jit_other").click()
        expect(page.locator(ROWS).first).to_be_in_viewport()
        assert set(column(page, 1)) == {"= same"} and len(column(page, 1)) == 2 * LAYERS
