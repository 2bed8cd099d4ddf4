import io

import pytest
import torch
from helpers import NONZERO_MLIR
from matplotlib.image import imread

import workbench as wb
from workbench.display.pictures import picture


def test_text_in_the_ir_stays_text():
    html = wb.emit(NONZERO_MLIR.replace("@find", '@"<script>"'))._repr_html_()
    assert "&lt;script&gt;" in html and "<script>" not in html


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (2, 3), (2, 2, 2, 2), (500, 500)])
def test_a_picture_of_any_tensor_fits_a_page(shape):
    image = imread(io.BytesIO(picture({"$x^": torch.ones(shape, dtype=torch.bfloat16)})))
    assert 20 < image.shape[0] < 900 and 20 < image.shape[1] < 900
    assert image.min() < 0.5  # something was drawn
