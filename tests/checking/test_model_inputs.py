"""Inputs that a model accepts: made up, or given in the forms that people have."""

import json
from unittest import mock

import numpy as np
import onnx
import pytest
import torch
from helpers import T, onnx_model

import workbench as wb
from workbench.checking import search
from workbench.checking.cases.model_inputs import ModelInputs
from workbench.cli import main
from workbench.errors import Stopped

SCALED = "g (float[n,3] x, int64 k) => (float[n,3] y) { f = Cast<to=1>(k) y = Mul(x, f) }"


def reshaping(size):
    constant = f"<int64[2] to = {{1, {size}}}>"
    return onnx_model(
        f"g (float[b,n] x) => (float[1,{size}] y) {constant} {{ y = Reshape(x, to) }}"
    )


def test_values_by_name():
    model = onnx_model("""g (int64[b,n] input_ids, int64[b,n] attention_mask, int64 sr,
        int64[b,n] token_type_ids, int64[b,n] position_ids, int64[b] input_lengths, float[1] speed)
        => (float[b,n] y) <float[2] table = {1, 2}> { y = Gather(table, input_ids) }""")
    for ids, mask, rate, types, positions, lengths, speed in ModelInputs(model).cases(
        5, 0, lambda _: ""
    ):
        assert ids.shape == mask.shape and (ids < 2).all() and mask.all() and not types.any()
        assert (rate, speed) == (16000, 1) and (lengths == ids.shape[1]).all()
        assert (positions == torch.arange(ids.shape[1])).all()


def test_sizes_are_found_by_trying():
    assert wb.check(reshaping(512), targets=["linalg"], cases=2).ok


def test_where_none_is_found_the_reference_speaks():
    model = reshaping(777)
    with pytest.raises(wb.WorkbenchError, match=r"(?s)--shape NAME.*x: float32.*reshaped"):
        wb.check(model)
    found = wb.triage(model)
    assert not found.ok and not found.findings and "--shape NAME" in str(found)
    assert wb.check(model, shapes={"x": (7, 111)}, targets=["linalg"], cases=1).ok


@pytest.mark.parametrize(
    ("inputs", "shapes", "words"),
    [
        ({"z": 1}, None, "no input 'z': its inputs are x, k"),
        ({"k": 1.5}, None, "'k' is int64, so not 1.5"),
        ({"k": T(1.0)}, None, "'k' is int64, and not float32"),
        ({}, {"x": (2, 4)}, r"not of shape \(2, 4\)"),
        ({}, {"x": "2x3"}, "not of shape 2x3"),
    ],
)
def test_bad_inputs(inputs, shapes, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.check(onnx_model(SCALED), inputs, shapes=shapes)


def test_an_input_too_large_to_make_up(tmp_path, capsys):
    text = "g (float[1000000,1000000] x) => (float[1000000,1000000] y) { y = Neg(x) }"
    onnx.save(onnx_model(text), path := tmp_path / "m.onnx")
    assert main(["check", str(path)]) == 2
    assert "1,000,000,000,000 elements" in capsys.readouterr().err


def test_each_form_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx_model(SCALED), "m.onnx")
    x, k = np.ones((1, 3), np.float32), np.array(7)
    np.save("x.npy", x)
    np.savez("named.npz", k=k, x=x)
    np.savez("ordered.npz", x, k)
    (tmp_path / "test_data_set_0").mkdir()
    for n, array in enumerate([x, k]):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), f"test_data_set_0/input_{n}.pb")
    for words in (["k=7", "x=x.npy"], ["named.npz"], ["ordered.npz"], ["test_data_set_0"]):
        assert main(["run", "m.onnx", "--input", *words]) == 0
        assert "[[7. 7. 7.]]" in capsys.readouterr().out
    assert main(["run", "m.onnx", "--input", "k=7"]) == 1
    assert "missing: x" in capsys.readouterr().err
    command = ["check", "m.onnx", "--target=linalg", "--cases=1", "--json"]
    assert main([*command, "--shape", "x=5x3", "--input", "k=7"]) == 0
    assert json.loads(capsys.readouterr().out)["outcomes"][0]["case"] == "float32[5,3], int64[] 7"
    np.savez("pickled.npz", x=np.array([{}]))
    assert main([*command, "--input", "pickled.npz"]) == 2


def test_a_check_that_runs_out_of_time_is_not_ok_on_what_it_never_tried():
    report = wb.check(onnx_model(SCALED), targets=["linalg", "torch"], seconds=1e-3, jobs=0)
    assert report.passed and not report.ok and "since time ran out" in repr(report)


def test_a_check_that_is_stopped_tells_what_it_learnt():
    stopping = mock.patch.object(search, "_hung", side_effect=[False, KeyboardInterrupt])
    with stopping, pytest.raises(Stopped, match="it was stopped") as caught:
        wb.check(onnx_model(SCALED), targets=["linalg"])
    assert caught.value.report.passed and not caught.value.report.ok


def test_run_keeps_an_input_that_is_given_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx_model(SCALED), "m.onnx")
    np.save("x.npy", np.ones((1, 3), np.float32))
    assert main(["run", "m.onnx", "--input", "x=x.npy", "k=2", "-o", "x.npy"]) == 1
    assert np.load("x.npy").tolist() == [[1, 1, 1]]
    assert main(["run", "m.onnx", "--input", f"x={[[1, 2, 3]] * 100}", "k=2", "-o", "y.npy"]) == 0
    assert np.load("y.npy").tolist() == [[2, 4, 6]] * 100


def test_mlir_takes_an_archive_by_the_names_of_its_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.mlir").write_text(wb.emit(lambda a, b: a - b, T(5), T(3)).mlir)
    np.savez("good.npz", arg1=np.array(3), arg0=np.array(5))
    np.savez("other.npz", b=np.array(3), a=np.array(5))
    assert main(["run", "m.mlir", "--input", "other.npz"]) == 1
    assert main(["run", "m.mlir", "--input", "good.npz", "-o", "y.npy"]) == 0
    assert np.load("y.npy") == 2


def test_a_target_that_time_left_untried_is_not_correct():
    assert not wb.check(reshaping(6), cases=1, seconds=0.001, jobs=0).ok
