"""Samples are collected once, and a cache that is damaged or cannot be written does no harm."""

import math

import pytest
import torch
from helpers import T, assert_same

from workbench.checking.cases.disk_cache import cached


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path


def test_each_kind_of_argument_comes_back_as_it_was():
    given = [T([[-0.0, math.nan]]).bfloat16(), T(True), torch.zeros(0, 2)]
    others = (1, -math.inf, 2j, None, "a", b"\n", [True], torch.int8, torch.device("cpu"))
    others += (torch.strided, torch.channels_last)
    cached("samples", "1", lambda: (given, others))
    found = cached("samples", "1", pytest.fail)
    assert_same(found[0], given)
    assert found[1] == others


def test_another_version_is_collected_again():
    assert [cached("samples", key, lambda n=n: n) for n, key in enumerate("aba")] == [0, 1, 0]


def test_a_damaged_file_is_replaced(home):
    cached("samples", "1", lambda: b"old")
    (path,) = home.glob("workbench/*/samples")
    path.write_bytes(path.read_bytes()[:-1])
    assert cached("samples", "1", lambda: b"new") == cached("samples", "1", pytest.fail) == b"new"


def test_a_folder_that_cannot_be_made_is_no_error(home):
    (home / "workbench").touch()
    assert [cached("samples", "1", lambda n=n: n) for n in (1, 2)] == [1, 2]
