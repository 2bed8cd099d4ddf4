"""Models that people run. Each is downloaded."""

import subprocess
import sys
import zipfile

import pytest
from huggingface_hub import hf_hub_download
from planted_ops import assert_fails_alone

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


@pytest.mark.parametrize(
    ("repository", "file", "inputs"),
    [
        (
            "rhasspy/piper-voices",
            "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
            {"scales": [0, 1, 0]},
        ),
        ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", {}),
    ],
)
def test_speech(repository, file, inputs):
    found = wb.triage(hf_hub_download(repository, file), inputs)
    assert found.findings and not any("NOT tried" in note for note in found.notes)
    for finding in found.findings:
        assert_fails_alone(finding)
