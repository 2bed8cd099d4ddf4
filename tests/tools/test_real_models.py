"""Models that people run. Each is downloaded."""

import subprocess
import sys
import zipfile

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import workbench as wb

pytestmark = pytest.mark.slow


def test_minilm():
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    assert wb.triage(model).ok
    wb.check(model, targets=["linalg"], cases=3).assert_ok()


def test_silero_vad(tmp_path):
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", tmp_path, "silero-vad"]
    subprocess.run(pip, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        model = wheel.extract("silero_vad/data/silero_vad_16k_op15.onnx", tmp_path)
    assert wb.triage(model).ok
    wb.check(model, targets=["linalg"]).assert_ok()


def assert_speaks_as_onnx_runtime(model, sentences):
    run, session = wb.emit(model).compile(), onnxruntime.InferenceSession(model)
    for inputs in sentences:
        names = [value.name for value in session.get_inputs()]
        (expected,) = session.run(None, dict(zip(names, inputs, strict=True)))
        assert np.abs(expected).max() > 0.1
        np.testing.assert_allclose(run(*inputs).numpy(), expected, rtol=0, atol=2e-4, strict=True)


def test_piper():
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    draw, without_noise = np.random.default_rng(0), np.float32([0, 1, 0])
    sentences = [(draw.integers(3, 120, (1, n)), np.array([n]), without_noise) for n in (21, 47)]
    assert_speaks_as_onnx_runtime(hf_hub_download("rhasspy/piper-voices", file), sentences)


def test_kokoro():
    """Its sound is no test: the style's last bit changes ONNX Runtime's by 40% of its peak."""
    model = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    found = wb.triage(model)
    assert not found.findings and not any("NOT tried" in note for note in found.notes)
    assert not found.ok and "makes much of their rounding" in str(found)
