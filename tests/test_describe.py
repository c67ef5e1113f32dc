"""What differs in a kernel group, in words."""

import pytest

import hlodiff
from tests.hlo import module


def changes(template, old, new):
    result = hlodiff.diff(*(module(template.replace("@", part)) for part in (old, new)))
    return [change for group in result.modules[0].groups for change in group.changes]


def test_a_tuple_is_told_by_the_element_that_differs():
    call = 'x = f32[8] parameter(0)\ny = (s32[], f32[@], s8[4]) custom-call(x), custom_call_target="f"'
    assert changes(call, "8", "16") == ["shape of element 1 f32[8] -> f32[16]"]


def test_tuning_keys_fold_into_one_last_item():
    call = (
        'x = f32[8] parameter(0)\ny = f32[8] custom-call(x), custom_call_target="f", backend_config={"c":{@}}'
    )
    old, new = '"block_m":16,"num_warps":2,"z":1', '"block_m":32,"num_warps":4,"z":2'
    assert changes(call, old, new) == [
        "custom-call backend_config.c.z 1 -> 2",
        "tuned differently (launch settings, tile sizes)",
    ]
    assert changes(call, '"block_m":16', '"block_m":32') == ["tuned differently: c.block_m 16 -> 32"]


def test_results_are_frozen_instances_of_the_public_classes():
    sine = module("x = f32[4] parameter(0)\ny = f32[4] sine(x)")
    (result,) = hlodiff.diff(sine, sine).modules
    assert (type(result), type(result.groups[0])) == (hlodiff.ModuleDiff, hlodiff.Group)
    for part in (result, result.groups[0], result.after, result.after.totals):
        with pytest.raises(AttributeError):
            setattr(part, part.__slots__[0], None)
