"""The ops that reach torch-mlir's conversion to a target. Only these have workarounds.

Every other op is rewritten into them. They are named as in the torch dialect, less `torch.`.
"""


def _aten(names: str, *overloads: str) -> frozenset[str]:
    forms = [f".{overload}" for overload in overloads] or [""]
    return frozenset(f"aten.{name}{form}" for name in names.split() for form in forms)


FLOAT_FUNCTIONS = _aten(
    "exp expm1 log log1p log2 log10 sqrt rsqrt reciprocal sin cos tan asin acos atan atan2 "
    "sinh cosh tanh asinh acosh atanh erf sigmoid gelu"
)
ARITHMETIC = (
    _aten("abs neg relu floor ceil round maximum minimum clamp rsub.Scalar")
    | _aten("add sub mul div remainder fmod", "Tensor", "Scalar")
    | _aten("div", "Tensor_mode", "Scalar_mode")
    | _aten("pow", "Tensor_Tensor", "Tensor_Scalar", "Scalar")
)
COMPARISONS = _aten("eq ne lt le gt ge", "Tensor", "Scalar")
LOGICAL = _aten("logical_and logical_or logical_xor logical_not")
SHIFTS = _aten("bitwise_left_shift bitwise_right_shift", "Tensor")
BITWISE = _aten("bitwise_not bitwise_and.Scalar") | _aten(
    "bitwise_and bitwise_or bitwise_xor", "Tensor"
)
ELEMENTWISE = FLOAT_FUNCTIONS | ARITHMETIC | COMPARISONS | LOGICAL | SHIFTS | BITWISE
REDUCTIONS = _aten("sum sum.dim_IntList prod prod.dim_int max min max.dim min.dim any all")
CONTRACTIONS = _aten("mm bmm matmul convolution")
POOLS = _aten("avg_pool2d avg_pool3d max_pool2d_with_indices max_pool3d_with_indices")
CREATIONS = _aten(
    "zeros ones full full_like scalar_tensor fill.Scalar arange arange.start arange.start_step "
    "empty.memory_format empty_like empty_strided new_empty"
)
MOVES = _aten(
    "view reshape _unsafe_view permute transpose.int broadcast_to squeeze.dim unsqueeze "
    "flatten.using_ints unflatten.int slice.Tensor select.int slice_scatter cat flip "
    "constant_pad_nd gather index_select embedding clone contiguous alias detach lift_fresh_copy"
)
_OTHERS = _aten(
    "where.self to.dtype view.dtype _shape_as_tensor index_put.hacked_twin "
    "view_as_complex view_as_real real imag complex"
) | {"prims.convert_element_type"}

ALL = ELEMENTWISE | REDUCTIONS | CONTRACTIONS | POOLS | CREATIONS | MOVES | _OTHERS
