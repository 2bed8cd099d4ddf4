"""A diff shows each side's own text, and no more than what changed."""

import itertools
from collections import Counter

import pytest
import torch

import workbench as wb
from workbench.support.drawing import diff as diffs
from workbench.support.drawing.diff import Row, diff

HEAD = "func.func @f(%a: i32, %b: i32) {\n"


def signs(before, after):
    return "".join(row.sign for row in diff(HEAD + before, HEAD + after)).strip()


@pytest.fixture(scope="module")
def passes():
    return wb.emit(lambda x: x.kthvalue(2), torch.ones(40)).passes


def test_a_renumbered_value_is_no_change():
    rows = diff("%0 = a\n%1 = b %0", "%5 = c\n%6 = a\n%7 = b %6")
    assert rows == [
        Row("+", "", "%5 = c"),
        Row(" ", "%0 = a", "%6 = a"),
        Row(" ", "%1 = b %0", "%7 = b %6"),
    ]


def test_a_changed_operand_is_a_change_of_its_line_alone():
    assert signs("%0 = subi %a, %b\n%1 = neg %0", "%0 = subi %b, %a\n%1 = neg %0") == "-+"


def test_the_two_sides_are_the_two_stages(passes, monkeypatch):
    monkeypatch.setattr(diffs, "_CONTEXT", 3000)
    for (_, before), (_, after) in itertools.islice(itertools.pairwise(passes), 0, None, 4):
        rows = diff(before, after)
        if rows:
            assert [row.before for row in rows if row.sign != "+"] == before.rstrip().split("\n")
            assert [row.after for row in rows if row.sign != "-"] == after.rstrip().split("\n")


def test_cse_only_removes(passes):
    steps = [(a, b) for (_, a), (name, b) in itertools.pairwise(passes) if name == "cse"]
    counts = [Counter(row.sign for row in diff(*step)) for step in steps]
    assert counts and all(count["-"] and not count["+"] for count in counts)
