"""A model that ONNX Runtime's own tool has quantized, in QDQ form, on each target."""

import onnx
import pytest
import torch
from helpers import each_target
from onnxruntime import quantization

import workbench as wb


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.feeds = iter([{"x": x.numpy()}])

    def get_next(self):
        return next(self.feeds, None)


@each_target
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["QInt8", "QUInt8"])
@pytest.mark.parametrize("per_channel", [False, True], ids=["per tensor", "per channel"])
def test_it_agrees_with_onnx_runtime(kind, per_channel, target, tmp_path):
    torch.manual_seed(0)
    nn, x = torch.nn, torch.randn(2, 3, 8, 8)
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 4, 3, groups=4)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 5)).eval()
    plain, quantized = tmp_path / "plain.onnx", tmp_path / "quantized.onnx"
    torch.onnx.export(model, (x,), plain, input_names=["x"], dynamo=False)
    types = dict.fromkeys(["activation_type", "weight_type"], quantization.QuantType[kind])
    quantization.quantize_static(plain, quantized, Calibration(x), per_channel=per_channel, **types)
    assert "DequantizeLinear" in {node.op_type for node in onnx.load(quantized).graph.node}
    wb.check(quantized, x, targets=[target]).assert_ok()
