"""What PyTorch leaves unspecified for some ops, so that a correct decomposition is not failed."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from workbench.support.torch_private import eager

_ANY_INDEX = {"median", "nanmedian", "kthvalue", "mode", "topk", "sort"}


def tie_rule(op: Any, only_indices: bool = False) -> Callable | None:
    """Among equal values any index will do, if it points at the value and none is used twice."""
    name = str(op).removeprefix("aten.").partition(".")[0]
    only_indices |= name == "argsort"
    if name != "argsort" and not (name in _ANY_INDEX and len(eager.schema(op).returns) == 2):
        return None

    def compare(actual: Any, expected: Any, *args: Any, **kwargs: Any) -> None:
        given = _by_name(op, args, kwargs)
        x, dim = torch.atleast_1d(given["self"]), given["dim"]

        def in_rank(y: Tensor) -> Tensor:
            return y if y.dim() == x.dim() else y.unsqueeze(dim)

        if only_indices:
            last = x.size(dim) - 1
            actual, expected = (
                (x.gather(dim, in_rank(i).clamp(0, last)), i) for i in (actual, expected)
            )
        values, indices = map(in_rank, actual)
        wanted = expected[0].reshape(values.shape)
        if given.get("stable"):
            assert torch.equal(actual[1], expected[1]), "a stable sort must keep ties in order"
        assert ((indices >= 0) & (indices < x.size(dim))).all(), "an index is out of range"
        assert indices.sort(dim).values.diff(dim=dim).all(), "an index is used twice"
        _same(x.gather(dim, indices), values, "an index does not point at its value")
        if given.get("sorted") is False:
            values, wanted = values.sort(dim).values, wanted.sort(dim).values
        _same(values, wanted, "the values differ")

    return compare


def precondition(op: Any) -> Callable | None:
    """What must hold of the arguments for eager torch to be a reference."""
    name = op.overloadpacket.__name__
    rules = [rule for pattern, rule in _PRECONDITIONS.items() if re.fullmatch(pattern, name)]

    def holds(*args: Any, **kwargs: Any) -> bool:
        return all(rule(op, _by_name(op, args, kwargs)) for rule in rules)

    return holds if rules else None


def _is_sorted(op: Any, given: dict[str, Any]) -> bool:
    """A search of a sequence that is not in order, or holds NaN, may give anything."""
    x = torch.atleast_1d(given.get("sorted_sequence", given.get("boundaries")))
    if given.get("sorter") is not None:
        x = x.gather(-1, given["sorter"])
    return bool((x[..., :-1] <= x[..., 1:]).all() and not x.isnan().any())


def _has_finite_weights(op: Any, given: dict[str, Any]) -> bool:
    """Some of torch's kernels multiply the padding's zeros by the weights, and others skip them."""
    pads = [given["padding"] == "same"] if isinstance(given["padding"], str) else given["padding"]
    has_zeros = torch.tensor(pads).any() and not given.get("transposed")
    return not has_zeros or bool(given["weight"].isfinite().all())


def _has_a_value_for_each_channel(op: Any, given: dict[str, Any]) -> bool:
    """The kernel reads past the end of a shorter tensor."""
    vectors = (given.get(name) for name in ("weight", "bias", "running_mean", "running_var"))
    return all(x is None or x.shape == given["input"].shape[1:2] for x in vectors)


def _has_windows_inside(op: Any, given: dict[str, Any]) -> bool:
    """Eager torch reads memory past the image, and for a width of 1 repeats the first row."""
    x, y = next(iter(given.values())), op(*given.values())
    axes = zip(x.shape[2:], y.shape[2:], map(given.get, ("scales_h", "scales_w")), strict=True)
    return y.shape[-1] > 1 and all(not scale or m - 0.5 <= n * scale for n, m, scale in axes)


def _stays_inside(op: Any, given: dict[str, Any]) -> bool:
    """Strides address memory, of which a program gets only the tensor's own elements, in order."""
    x, steps = given["self"], zip(given["size"], given["stride"], strict=False)
    last = (given["storage_offset"] or 0) + sum((size - 1) * stride for size, stride in steps)
    return x.is_contiguous() and not x.storage_offset() and last < x.numel()


def _has_a_batch(op: Any, given: dict[str, Any]) -> bool:
    """Of none, eager torch returns memory that it has not written."""
    return given["self"].numel() > 0 and given["reduction"] in range(3)


def _has_opposites(op: Any, given: dict[str, Any]) -> bool:
    """The most negative integer has none. Eager torch may then divide it by -1, which traps."""
    dtype = torch.result_type(*given.values())
    is_signed = dtype.is_signed and not dtype.is_floating_point
    return not is_signed or all(
        (x.to(dtype) > torch.iinfo(dtype).min).all() for x in given.values()
    )


def _fits_the_dtype(op: Any, given: dict[str, Any]) -> bool:
    """The cast of a float that the integer type cannot hold is undefined."""
    x, dtype = given["self"], given.get("dtype")
    if dtype in (None, torch.bool) or dtype.is_floating_point or dtype.is_complex:
        return True
    info, whole = torch.iinfo(dtype), x.double().trunc()
    return not x.is_floating_point() or bool(((whole >= info.min) & (whole < info.max + 1.0)).all())


def _stays_finite(op: Any, given: dict[str, Any]) -> bool:
    """The input is documented to be cast first, but eager torch casts the total."""
    x = given["self"]
    return torch.equal(x.to(given.get("dtype") or x.dtype).isfinite(), x.isfinite())


def _has_indices_inside(op: Any, given: dict[str, Any]) -> bool:
    """Eager torch writes wherever they point."""
    places = given["self"].shape[-3 if "3d" in str(op) else -2 :].numel()
    return bool(((given["indices"] >= 0) & (given["indices"] < places)).all())


def _has_a_sum_of_repeats(op: Any, given: dict[str, Any]) -> bool:
    """Eager torch crashes if it overflows, and without repeats it ignores `output_size`."""
    repeats = torch.as_tensor(given["repeats"])
    fits = bool(repeats.double().abs().sum() < 2**31)
    return fits if repeats.numel() else not given["output_size"]


def _has_a_deviation(op: Any, given: dict[str, Any]) -> bool:
    """`torch.nn.functional` rejects the rest, for which the formula divides rounding noise."""
    x = given["input"]
    count = x.shape[2:].numel() * (1 if "use_input_stats" in given else x.size(0))
    is_measured = given.get("training", given.get("use_input_stats"))
    return not is_measured or (given["eps"] > 0 and count != 1)


def _has_a_batch_of_channels(op: Any, given: dict[str, Any]) -> bool:
    """`torch.nn.functional` keeps from the kernel a channel of one value, and an empty tensor."""
    x = given["input"]
    return x.numel() > (x.shape[1:2].numel() if given["training"] else 0)


def _has_a_product(op: Any, given: dict[str, Any]) -> bool:
    """With `alpha=0`, the dtype and the size decide whether eager torch reads the factors."""
    a, b, *_ = (x for name, x in given.items() if name != "self" and torch.is_tensor(x))
    return given["alpha"] != 0 or bool((a @ b).isfinite().all())


_PRECONDITIONS: dict[str, Callable] = {
    "to|_to_copy|(nan|cum)?(sum|prod)": _fits_the_dtype,
    "(nan)?mean": _stays_finite,
    r"(adaptive_)?max_pool\dd(_with_indices)?_backward": _has_indices_inside,
    "repeat_interleave": _has_a_sum_of_repeats,
    "addmv|addmm|addbmm|baddbmm": _has_a_product,
    "(batch|instance)_norm": _has_a_deviation,
    # For the others, eager torch breaks the shapes or dtypes that it documents.
    "addmv": lambda op, given: given["mat"].size(0) > 0,
    "_(log_)?softmax": lambda op, given: not given["half_to_float"],  # which only CUDA takes
    "binary_cross_entropy": lambda op, given: given["self"].shape == given["target"].shape,
    "trap(z|ezoid)": lambda op, given: given["y"].is_floating_point() or given["y"].numel() > 0,
    "(linalg_)?matrix_exp": lambda op, given: given["self"].itemsize > 2,  # for lack of constants
    "gcd|lcm": _has_opposites,
    "multi(label)?_margin_loss": _has_a_batch,
    "as_strided.*": _stays_inside,
    "searchsorted|bucketize": _is_sorted,
    r"conv(olution|\dd)": _has_finite_weights,
    "native_batch_norm|_native_batch_norm_legit": _has_a_value_for_each_channel,
    "_native_batch_norm_legit": _has_a_batch_of_channels,
    r"_upsample_\w+_aa": _has_windows_inside,
}


def _by_name(op: Any, args: tuple, kwargs: dict) -> dict[str, Any]:
    arguments = eager.schema(op).arguments
    given = dict(zip((a.name for a in arguments), args, strict=False))
    return {a.name: a.default_value for a in arguments} | given | kwargs


def _same(a: Tensor, b: Tensor, message: str) -> None:
    assert ((a == b) | (a.isnan() & b.isnan())).all(), message
