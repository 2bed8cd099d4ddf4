"""Results that are unspecified, since the references disagree with each other about them."""

import contextlib
import functools
import re
from collections.abc import Callable

import torch
from torch import Tensor

from workbench.checking.oracle import references
from workbench.checking.oracle.compare import Tolerance, agreeing
from workbench.checking.oracle.rounding import distance
from workbench.errors import Crash, NoReference, first_line
from workbench.support import tensors
from workbench.support.common.records import EVALUATOR, RUNTIME

BETWEEN_REFERENCES = f"{RUNTIME} and {EVALUATOR} disagree"
WITH_FLOAT64 = "the reference is not finite where its own float64 run gives another result"
BY_THE_LAYOUT = "the reference is not finite where it gives another result for strided inputs"
WITH_THE_SHAPE_RULE = "eager torch and its own shape rule, by which the op is traced, disagree"
WHILE_EMPTY = "the reference takes these dtypes only while a tensor is empty"
BY_THE_FORMULA = "equal formulas for this op differ there, as where a number is not finite"
# Each is defined up to algebra: by moments or by Welford's method, by a matrix or by butterflies,
# by weights or by a difference. Sums, softmaxes and elementwise ops are not among them.
_MANY_FORMULAS = re.compile(
    r"aten\.\w*(var|std|cov|corrcoef|bilinear|matrix_exp|linalg_det|softmax_backward"
    r"|(layer|group|batch|instance)_norm|upsample|grid_sampler|fft)"
    r"|onnx\.(DFT|STFT|Resize|GridSample|RoiAlign|DeformConv|Det|LRN|Attention|RNN|GRU|LSTM"
    r"|(Batch|Group|Instance|Layer|MeanVariance)Normalization)"
)

# Whether an interpolation reads a tap without weight is open too, and 0 times an infinity is NaN.
_INTERPOLATIONS = re.compile(
    r"aten\.\w*(upsample|grid_sampler)|onnx\.(Resize|GridSample|RoiAlign|DeformConv)"
)
_SQUARING = re.compile("_norm|Normalization")  # whose results are small though a square overflows
# ONNX Runtime's gates are fitted curves, good to 2⁻²³ of 1 and not of their value. They clip a NaN
# away, and onnx.reference cannot run every layer.
_RECURRENT, _GATES_ERROR = ("onnx.RNN", "onnx.GRU", "onnx.LSTM"), 2**-23
_DROP_NAN = "onnx.RoiAlign", *_RECURRENT  # in that, both references' maximum does


class SecondOpinion:
    """What the other of ONNX's two references makes of a case. It runs when it is first asked."""

    def __init__(self, reference: Callable, inputs: tuple, usual: str) -> None:
        self._reference, self._inputs, self._usual = reference, inputs, usual

    @functools.cached_property
    def _answer(self) -> list[Tensor] | Exception:
        try:
            with references.asking_the_other(self._usual):
                return tensors.as_tensors(references.call(self._reference, self._inputs))
        except Exception as error:
            return error

    @property
    def results(self) -> list[Tensor]:
        return self._answer if isinstance(self._answer, list) else []

    @property
    def rejects(self) -> bool:
        """Whether it found fault with the case, which is more than being unable to run it."""
        return not isinstance(self._answer, list | NoReference | Crash)


def follows_the_shape_rule(op: Callable, inputs: tuple, got: list[Tensor] | str) -> bool:
    """Whether results of a wrong type, or the words of an error, are what that rule gives."""
    try:
        ruled = tensors.leaves(op(*tensors.map_tensors(inputs, lambda _, x: x.to("meta"))))
    except Exception as error:
        return isinstance(got, str) and first_line(error) in got
    return isinstance(got, list) and [*map(tensors.type_of, ruled)] == [*map(tensors.type_of, got)]


def by_any_formula(op: str, inputs: tuple, actual: list[Tensor], expected: list[Tensor]) -> list:
    """`expected`, with the actual value at each element that depends on the formula for that op."""
    are_alike = [*map(tensors.type_of, actual)] == [*map(tensors.type_of, expected)]
    if not (are_alike and _MANY_FORMULAS.match(op)):
        return expected
    given = tensors.tensors_in(inputs)
    is_odd = not all(x.isfinite().all() for x in given)
    may_be_finite = is_odd and bool(_INTERPOLATIONS.match(op))
    may_be_finite |= bool(_SQUARING.search(op)) and any(map(_is_huge, given))

    def merged(got: Tensor, wanted: Tensor) -> Tensor:
        is_open = ~wanted.isfinite() & (~got.isfinite() | may_be_finite)
        if op in _RECURRENT:
            is_open |= (got - wanted).abs() <= _GATES_ERROR
        return torch.where(is_open | (got.isnan() & (is_odd and op in _DROP_NAN)), got, wanted)

    return [*map(merged, actual, expected)]


def _is_huge(x: Tensor) -> bool:
    """Whether a square overflows, in the type in which the references add up."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return bool((wide.isfinite() & wide.square().isinf()).any())


def settled(
    actual: list[Tensor], expected: list[Tensor], others: list, tolerance: Tolerance, is_rerun: bool
) -> list[Tensor]:
    """`expected`, with the actual value at each element that `others` leave open.

    Where the two references disagree, either value will do, and any that is not finite if one of
    them is not. A run that `is_rerun` of the same reference counts only where that is not finite.
    """
    merged = list(expected)
    with contextlib.suppress(ValueError):  # the numbers of results differ
        for n, (got, wanted, other) in enumerate([*zip(actual, expected, others, strict=True)]):
            if other is None or tensors.type_of(got) != tensors.type_of(wanted):
                continue
            if other.shape != wanted.shape:
                continue
            is_narrower = (other.dtype, wanted.dtype) == (torch.float32, torch.float64)
            ours, usual, other = (
                x.to(other.dtype if is_narrower else got.dtype) for x in (got, wanted, other)
            )
            is_finite = usual.isfinite() & other.isfinite()
            will_do = agreeing(ours, other, tolerance, n) | ~(is_finite | ours.isfinite())
            is_open = will_do & ~agreeing(other, usual, tolerance, n)
            if not is_rerun and wanted.is_floating_point():
                is_open |= _is_within_their_rounding(ours, usual, other)
            if not is_narrower:
                is_open |= agreeing(ours, other, tolerance, n)
            else:  # onnx.reference clips an infinity to the largest float64
                is_open |= will_do & (wanted.abs() == torch.finfo(wanted.dtype).max)
            merged[n] = torch.where(is_open & ~(wanted.isfinite() & is_rerun), got, wanted)
    return merged


def _is_within_their_rounding(ours: Tensor, usual: Tensor, other: Tensor) -> Tensor:
    """Where the references differ in their last digits, and ours is no further from `other`."""
    most = distance(usual, torch.zeros_like(usual)).max() if usual.numel() else 0
    gap = (usual - other).abs()
    return ((ours - other).abs() <= gap) & (gap <= torch.finfo(usual.dtype).eps ** (2 / 3) * most)
