"""Short random torch programs, as source text, on which compiled code must equal eager torch.

The values are small halves, so most steps are exact. One that is not is only ever a result, and is
compared within a few roundings.
"""

import random
import re
import warnings
from typing import NamedTuple

import stock
import torch

import workbench as wb
from workbench.core.executable import UNCHECKED
from workbench.errors import Crash
from workbench.support import tensors

DTYPES = [*wb.Draw.dtypes, torch.float32, torch.float32, torch.int64]
# A capital letter is a value, and a name in braces one of the choices below. `out` is the result.
STEPS = """
A + B | A - B | A * B | A / B | A // B | A % B | A.fmod(B) | A.add(B, alpha={int})
A + {number} | {number} - A | A * {number} | A / {number} | A // {number} | A % {number}
A.div(B, rounding_mode="trunc") | A ** {power} | -A | A.abs() | A.sign() | A.square()
A.floor() | A.ceil() | A.round() | A.trunc() | A.frac() | A.relu() | A.reciprocal()
A.maximum(B) | A.minimum(B) | A.fmax(B) | A.clamp({number}, {number}) | A.clamp(min=B)
A.clamp(max={number}) | A.lerp(B, 0.5) | A.addcmul(B, C) | A.copysign(B) | A.nan_to_num()
A < B | A >= B | A == B | A != {number} | A > {number} | A <= {number} | A.isclose(B)
A.logical_and(B) | A.logical_xor(B) | A.logical_not() | A.isfinite() | A.signbit()
A.bitwise_and(B) | A.bitwise_or(B) | A ^ B | ~A | A & {int} | A.bitwise_or({int}) | A ^ {int}
A << {shift} | A >> {shift} | A << B | A >> B
torch.where(A > 0, B, C) | torch.where(A != 0, B, {number}) | A.masked_fill(B > 0, {number})
A.to({dtype}) | A.to({dtype}) | A.type_as(B) | A.exp() | A.tanh() | A.sigmoid() | A.sin()
A.abs().sqrt() | A.softmax({dim}) | A.log_softmax({dim}) | A.logsumexp({dim})
A.sum() | A.sum({dim}, {bool}) | A.sum({dim}, dtype={dtype}) | A.mean({dim}) | A.prod({dim})
A.amax({dim}, {bool}) | A.amin() | A.max({dim})[{bit}] | A.min({dim}, {bool})[{bit}] | A.max()
A.argmax({dim}) | A.argmin() | A.any({dim}) | A.all() | A.count_nonzero({dim}) | A.var({dim})
A.norm({order}, {dim}) | A.nansum({dim}) | A.aminmax(dim={dim})[{bit}] | A.trace()
A.cumsum({dim}) | A.cumprod({dim}) | A.cummax({dim})[{bit}] | A.diff(dim={dim})
A.sort(dim={dim}, stable=True, descending={bool})[{bit}] | A.topk({size}, {dim})[0]
A.median({dim})[0] | A.kthvalue({size}, {dim})[0] | torch.isin(A, B)
torch.searchsorted(A.flatten().sort()[0], B.contiguous())
A.transpose({dim}, {dim}) | A.movedim({dim}, {dim}) | A.flatten() | A.unsqueeze({dim})
A.squeeze({dim}) | A.reshape(-1, {size}) | A.unflatten({dim}, (-1, {size})) | A.flip({dim})
A[{slice}] | A[..., {slice}] | A[{int}] | A[:, {int}] | A[None].expand({size}, *A.shape)
A.narrow({dim}, {int}, {size}) | A.diagonal({int}) | A.unfold({dim}, {size}, {size})
A.split({size}, {dim})[-1] | A.chunk({size}, {dim})[0] | A.unbind({dim})[-1] | A.expand_as(B)
A.roll({far}, {dim}) | A.roll({far}) | A.tile({size}) | A.repeat_interleave({size}, {dim})
A.tril({int}) | A.triu({far}) | A.diag_embed({int}) | A.rot90({int})
torch.cat([A, B], {dim}) | torch.stack([A, B], {dim}) | torch.block_diag(A, B)
F.pad(A, ({int}, {int}), value={number}) | F.pad(A[None], ({size}, {bit}), {mode})
A @ B | A @ A.mT | A.flatten().outer(B.flatten()) | A.flatten().dot(A.flatten())
F.conv1d(A[None], A[None, :, :{size}], stride={size}, padding={bit})
F.max_pool1d(A[None], {size}, ceil_mode={bool}) | F.avg_pool1d(A[None], {size}, {size})
F.max_pool2d(A[None], {size}, return_indices=True)[{bit}] | F.adaptive_avg_pool1d(A, {size})
F.interpolate(A[None], scale_factor={scale})
A[{index}] | A[..., {index}] | A.index_select({dim}, {index}) | A.take({index})
A.gather({dim}, A.argmax({dim}, True)) | A.index_fill({dim}, {index}, {number})
A.flatten().index_add(0, {index}, A.flatten()[:2]) | F.one_hot(A.long().abs() % 3, 3)
A[A > {number}] | A[B != 0] | A.nonzero() | A.masked_select(B > 0) | A.unique()
out = A.sum({dim}, True); out = out * out.mT
torch.full_like(A, {number}) | torch.ones_like(A, dtype={dtype}) | A.new_full((), {number})
torch.arange(A.shape[-1], dtype={dtype}) | torch.arange({int}, {far}, {size}, dtype={dtype})
torch.tensor({values}).to({dtype}) | torch.tensor({number}, dtype={dtype}) | A * A.shape[0]
torch.full(({size},), {number}, dtype={dtype}) | torch.eye({size}, dtype={dtype})
out = A.clone(); out[{slice}] = {number} | out = A.clone(); out[out > {number}] = {number}
out = A.clone(); out[1:] = A[:-1] | out = A.clone(); out[..., {int}] += B | out = A + 1; out *= B
out = A.clone(); out[{index}] = B | out = A.clone(); out.view(-1)[{slice}].neg_()
out = A * 2; out.clamp_(max={number}).add_(B) | out = torch.zeros_like(A); out[0].copy_(B)
out = A.clone(); out.diagonal().fill_({number}) | out = A.clone(); out.mT[0].zero_()
out = A.clone(); out[1:] = A[:-1] * 2 | out = A + 1; out[..., :-1] = out[..., 1:].flip({dim})
out = A.clone(); out[{int}] = A.sum(0) | out = A * 2; out.view(-1)[1:] = -out.view(-1)[:-1]
out = A + 1; out = torch.stack([out, p := out * B, q := B * out, p + q * out]).flip({dim})
torch.where(B > 0, A.clone(), A) | torch.where(A > 0, {number}, {number})
"""
TEMPLATES = [step.strip() for line in STEPS.strip().splitlines() for step in line.split(" | ")]
CHOICES = {
    "int": [-3, -2, -1, -1, 0, 0, 1, 1, 2, 3],
    "far": [-9, -4, -1, 1, 2, 4, 7, 12],
    "number": [-2, -1, 0, 1, 2, 3, 200, -1.5, -0.5, 0.0, 0.5, 2.0, True],
    "size": [1, 2, 2, 3, 3, 5],
    "power": [0, 1, 2, 3, 4, -1, 0.5],
    "shift": [0, 1, 3, 7, 9, 33, 70],
    "order": [1, 2, "torch.inf"],
    "dim": [0, 0, 1, -1, -1, -2, 2],
    "bit": [0, 1],
    "bool": [False, True],
    "dtype": DTYPES,
    "scale": [0.5, 1.7, 2.0],
    "mode": ['"reflect"', '"replicate"', '"circular"'],
    "slice": ["1:", ":-1", "::2", "1::3", "-2:", "2:9", "7:", ":0", "3:1"],
    "index": [f"torch.tensor({places})" for places in ([0, 1], [2, 0], [1, 0], [0, -1])],
    "values": [[1, -2, 3], [200, 0, 130], [0.5, 2.5, 1.5], [[0], [-1]], [7, 7], [True, False]],
}


class Program(NamedTuple):
    inputs: dict[str, torch.Tensor]
    steps: list[str]  # the nth assigns vn
    results: list[str]

    def __str__(self):
        body = "".join(f"    {step}\n" for step in self.steps)
        return f"def f({', '.join(self.inputs)}):\n{body}    return {', '.join(self.results)},"

    def function(self):
        return run(str(self), {})["f"]


def run(code, values):
    scope = {"torch": torch, "F": torch.nn.functional, **values}
    with warnings.catch_warnings(action="ignore"):
        exec(code, scope)
    return scope


def halves(rng, shape, dtype):
    x = torch.tensor([rng.randint(-8, 8) for _ in range(torch.Size(shape).numel())]).reshape(shape)
    return (x / 2 if dtype.is_floating_point else x > 0 if dtype == torch.bool else x).to(dtype)


def kind_of(step, name, values):
    """Its result, and whether that is exact. None if torch rejects it or leaves it undefined."""
    read = {key: x for key, x in values.items() if re.search(rf"\b{key}\b", step)}
    try:
        result = run(step, read)[name]
        plain = run(step, {key: x.contiguous() for key, x in read.items()})[name]
        torch.testing.assert_close(result, plain, equal_nan=True)  # it misreads some strides
    except Exception:
        return None
    if result.numel() > 400 or result.dim() > 5 or result.dtype not in DTYPES:
        return None
    floats = [x.double() for x in read.values() if x.is_floating_point()]
    is_cast = not result.is_floating_point() and result.dtype != torch.bool
    if is_cast and floats and re.search(r"\.to\(|type_as|dtype=|copy_|\] \+?= [xv]", step):
        info = torch.iinfo(result.dtype)
        if not all(((x >= info.min) & (x <= info.max)).all() for x in floats):
            return None
    if not result.is_floating_point():
        return result, True
    if ".prod(" in step and any(may_overflow(x, result.dtype) for x in floats):
        return None
    is_exact = (result.double() * 8 % 1 == 0).all() and (result.abs() < 32).all()
    is_exact &= not has_a_zero_of_either_sign(step, floats, result)
    return result, bool(is_exact and not re.search(r"exp\(|tanh|sigmoid|sin\(|softmax|sqrt", step))


def may_overflow(factors, dtype):
    """If it does before it meets a zero, a product is NaN. The order is open."""
    return (factors == 0).any() and factors.abs().clamp(min=1).prod() > torch.finfo(dtype).max


def has_a_zero_of_either_sign(step, operands, result):
    """It is open which of two equal zeros is chosen, and whether a sum of products starts at 0."""

    def has_minus_zero(x):
        return bool((x.signbit() & (x == 0)).any())

    if re.search(r" @ |\.dot\(|conv1d", step):
        return has_minus_zero(result)
    chooses = re.search(r"max|min|clamp|relu|topk|median|kthvalue|unique", step)
    return bool(chooses and (result == 0).any() and any(map(has_minus_zero, operands)))


def program(seed):
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 3, 3, 4, 5]) for _ in range(rng.choice([1, 2, 2, 3]))]
    shapes = [shape, rng.choice([shape, shape, shape[-1:], [], [*shape[:-1], 1]])]
    inputs = {f"x{n}": halves(rng, sizes, rng.choice(DTYPES)) for n, sizes in enumerate(shapes)}
    values, steps, inexact, length = dict(inputs), [], [], rng.randint(3, 7)
    while len(steps) < length:
        name, known = f"v{len(steps)}", list(values)
        operands = {letter: rng.choice([*known, *known[-2:] * 2]) for letter in "ABC"}
        step = re.sub(r"\b[ABC]\b", lambda m, o=operands: o[m[0]], rng.choice(TEMPLATES))
        step = re.sub(r"\{(\w+)\}", lambda m: str(rng.choice(CHOICES[m[1]])), step)
        step = re.sub(r"\bout\b", name, step) if step.startswith("out") else f"{name} = {step}"
        if found := kind_of(step, name, values):
            steps.append(step)
            values |= {name: found[0]} if found[1] else {}
            inexact += [] if found[1] else [name]
    kept = [f"v{n}" for n in range(length) if n == length - 1 or rng.random() < 0.4]
    return Program(inputs, steps, sorted({*kept, *inexact}))


def resized(original, seed):
    """Its inputs at other sizes and values, if every step is then as defined and as exact."""
    rng = random.Random(seed)
    change = rng.choice([-1, 1, 2])
    inputs = {
        name: halves(rng, [n + change if n > 1 else n for n in x.shape], x.dtype)
        for name, x in original.inputs.items()
    }
    values = dict(inputs)
    for number, step in enumerate(original.steps):
        if not (found := kind_of(step, f"v{number}", values)):
            return None
        values |= {f"v{number}": found[0]} if found[1] else {}
    return inputs


def difference(compiled, function, inputs):
    expected = function(*(x.clone() for x in inputs))
    for got, wanted in zip(tensors.leaves(compiled(*inputs)), expected, strict=True):
        unit = torch.finfo(wanted.dtype).eps if wanted.is_floating_point() else 0
        slack = unit * (4 if wanted.element_size() == 2 else 64)
        try:
            torch.testing.assert_close(got, wanted, rtol=slack, atol=slack, equal_nan=True)
        except AssertionError as error:
            return f"{error}\ngot {got}\nexpected {wanted}"
    return ""


def verdict(seed, runner="jit", dynamic=False, target="linalg"):
    """One of correct, wrong, crashed and unsupported; and the program with what went wrong."""
    made = program(seed)
    function, inputs = made.function(), list(made.inputs.values())
    try:
        with warnings.catch_warnings(action="ignore"):
            emitted = wb.emit(function, *inputs, dynamic=dynamic, target=target, timeout=60)
            compiled = stock.Compiled(emitted) if runner == "stock" else emitted.compile(runner)
            words = difference(compiled, function, inputs)
            if dynamic and not words and (other := resized(made, seed)):
                inputs = list(other.values())
                words = _at_other_sizes(compiled, function, inputs)
        found = "wrong" if words else "correct"
    except wb.WorkbenchError as error:
        found = "crashed" if isinstance(error, Crash) else "unsupported"
        found, words = "wrong" if UNCHECKED in str(error) else found, str(error)
    return found, words and f"{made}\n{inputs}\n{words}"


def _at_other_sizes(compiled, function, inputs):
    """Tracing may have fixed a size, as `unbind` does. The program must then say so."""
    try:
        return difference(compiled, function, inputs)
    except wb.errors.InvalidArgument:
        return ""
