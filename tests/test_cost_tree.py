"""The time account as a tree, and summed by line and by scope."""

from hlodiff._ledger.sums import RowPart, by_line, by_scope
from hlodiff._ledger.tree import CostLeaf, cost_tree


def part(before, after, line="a.py:1", scope="", phase="forward", library=None, measured=()):
    return RowPart(line, library, scope, phase, before, after, *measured)


def paths(node):
    """Each path to a kernel, written as `level=name level=name`."""
    return [
        f"{child.level}={child.name} {rest}".strip()
        for child in node.children.values()
        for rest in paths(child) or [""]
    ]


def figures(node):
    return node.before_ns, node.after_ns, node.size_ns, node.moved_ns, node.leaves


def test_a_kernel_lies_under_its_scopes_its_line_and_its_library():
    leaves = [
        CostLeaf("step", "dot", part(1, 1, scope="model/dense", library="linear.py:9")),
        CostLeaf("step", "copy", part(1, 1, line=None)),
    ]
    root = cost_tree(leaves, measured=False)
    assert (root.level, root.name) == ("job", "")
    assert paths(root) == [
        "scope=model scope=dense line=a.py:1 library=linear.py:9 kernel=dot",
        "line= kernel=copy",
    ]


def test_modules_and_phases_are_levels_only_where_there_are_several():
    def tree(module, phase):
        return paths(
            cost_tree([CostLeaf("m", "k", part(1, 1)), CostLeaf(module, "j", part(1, 1, phase=phase))], False)
        )

    assert tree("n", "forward") == ["module=m line=a.py:1 kernel=k", "module=n line=a.py:1 kernel=j"]
    assert tree("m", "backward") == [
        "phase=forward line=a.py:1 kernel=k",
        "phase=backward line=a.py:1 kernel=j",
    ]
    assert tree("n", "backward")[1] == "module=n phase=backward line=a.py:1 kernel=j"


def test_scopes_below_the_eighth_are_summed_into_it():
    (path,) = paths(cost_tree([CostLeaf("m", "k", part(1, 1, scope="/".join("abcdefghij")))], False))
    assert path.endswith("scope=g scope=h line=a.py:1 kernel=k")


def test_a_trade_keeps_its_size_although_it_nets_to_zero():
    places = [part(0, 0), part(30, 0), part(0, 30), part(5, 7, line="b.py:2")]
    root = cost_tree([CostLeaf("m", f"k{n}", place) for n, place in enumerate(places)], measured=False)
    assert figures(root) == (35, 37, 67, 62, [1, 2, 3])
    assert [figures(line) for line in root.children.values()] == [(30, 30, 60, 60, [1, 2]), (5, 7, 7, 2, [3])]


def test_a_measured_tree_holds_no_estimate():
    places = [part(9, 9, measured=times) for times in ((), (100, None), (None, 40), (3, 5))]
    assert figures(cost_tree([CostLeaf("m", "k", place) for place in places], True)) == (
        103,
        45,
        145,
        142,
        [1, 2, 3],
    )


def test_a_line_sums_its_rows_by_phase_and_by_library():
    (line,) = by_line(
        [
            part(1, 2, library="small.py:1", measured=(10, None)),
            part(10, 50, library="large.py:1", phase="backward"),
            part(100, 100, measured=(5, 7)),
        ]
    )
    assert (line.label, line.amount) == ("a.py:1", (111, 152, 15, 7, 3))
    assert line.phases == {"forward": (101, 102, 15, 7, 2), "backward": (10, 50, None, None, 1)}
    assert list(line.libraries.items()) == [
        ("large.py:1", (10, 50, None, None, 1)),
        ("small.py:1", (1, 2, 10, None, 1)),
    ]


def test_the_greatest_change_comes_first_and_then_the_costliest():
    scopes = by_scope(
        [
            part(5, 5, scope="cheap"),
            part(90, 90, scope="dear"),
            part(1, 1, scope="dear as measured", measured=(95, 95)),
            part(10, 30, scope="rose"),
            part(50, 10, scope="fell"),
            part(1, 500, scope="refuted", measured=(100, 103)),
            part(1, 11, measured=(None, 999)),
        ]
    )
    assert [s.label for s in scopes] == ["fell", "rose", None, "refuted", "dear as measured", "dear", "cheap"]
    assert scopes[0].phases == {"forward": (50, 10, None, None, 1)}
