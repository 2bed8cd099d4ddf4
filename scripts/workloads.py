"""Work for each shipped op, in the shapes that models give it. `n` is about its number of elements.

A name starts with the ops that it stands for, less their overloads. A remark may follow a colon.
"""

import math

import onnx
import torch
import torch.nn.functional as F
from torch import rand, randint, randn

from workbench.ops.onnx.common import case

aten = torch.ops.aten
WIDTH, VOCABULARY = 941, 50_257


def rows(n, width=WIDTH):
    return randn(max(n // width, 1), width)


def positive(n):
    return rows(n).abs() + 0.1


def fractions(n):
    return rand(rows(n).shape) * 0.98 + 0.01


def integers(n, top=30):
    return randint(1, top, rows(n).shape, dtype=torch.int32)


def grid(n, rank=2):
    """A batch of 2 with 24 channels: a signal, an image or a volume."""
    return randn(2, 24, *[max(round((n / 48) ** (1 / rank)), 5) | 1] * rank)


def as_bytes(x):
    return (x * 30 + 128).clamp(0, 255).byte()


def rows_of(x):
    return randint(len(x), [len(x)])


def families(n):
    """The scans, sorts, selections and `unique`."""
    shapes = {"one row": randn(n), "many rows": rows(n), "short rows": rows(n, 47)}
    functions = {
        "cumsum": lambda x: x.cumsum(-1),
        "cummax cummin": lambda x: x.cummax(-1),
        "logcumsumexp": lambda x: x.logcumsumexp(-1),
        "sort argsort": lambda x: x.sort(),
        "topk": lambda x: x.topk(5),
        "kthvalue": lambda x: x.kthvalue(x.shape[-1] // 3),
        "median nanmedian": lambda x: x.median(-1),
    }
    ids = randint(VOCABULARY, [n])
    work = {f"{op}: {s}": (f, x) for op, f in functions.items() for s, x in shapes.items()}
    work |= {f"cumprod: {s}": (lambda x: x.cumprod(-1), 1 + x / n) for s, x in shapes.items()}
    return work | {
        "cumsum: a mask": (lambda x: x.cumsum(-1), rows(n) > 0),
        "topk: 50 of a vocabulary": (lambda x: x.topk(50), rows(n, VOCABULARY)),
        "sort: a vocabulary": (lambda x: x.sort(descending=True), rows(n, VOCABULARY)),
        "sort: ids": (lambda x: x.sort(stable=True), ids),
        "mode": (lambda x: x.mode().values, integers(n)),
        "_unique2: ids": (lambda x: x.unique(return_inverse=True, return_counts=True), ids),
        "_unique2: floats": (lambda x: x.unique(), randn(n)),
        "unique_consecutive": (lambda x: x.unique_consecutive(return_counts=True), ids % 3),
        "unique_dim": (lambda x: x.unique(dim=0), randint(30, [n // 30, 3])),
    }


def elementwise(n):
    x, y, whole = rows(n), rows(n), integers(n)
    of_any = "angle asinh cosh erfc i0 sign signbit sinh trunc frexp"
    work = {name: (getattr(torch, name), x) for name in of_any.split()}
    work |= {name: (getattr(F, name), x) for name in ("celu", "gelu", "softshrink")}
    of_fractions = "acos asin atanh erfinv digamma lgamma"
    work |= {name: (getattr(torch, name), fractions(n)) for name in of_fractions.split()}
    of_two = "atan2 copysign fmax fmin hypot nextafter"
    work |= {name: (getattr(torch, name), x, y) for name in of_two.split()}
    return work | {
        "acosh": (torch.acosh, positive(n) + 1),
        "polygamma": (lambda x: x.polygamma(1), positive(n)),
        "igamma igammac": (torch.igamma, positive(n), positive(n)),
        "__lshift__ bitwise_left_shift": (lambda x: x << 3, whole),
        "__rshift__ bitwise_right_shift": (lambda x: x >> 3, whole),
        "bitwise_and bitwise_or bitwise_xor": (lambda x: x ^ 5, whole),
        "gcd": (torch.gcd, integers(n, 10**6), integers(n, 10**6)),
        "remainder": (lambda x: 1000 % x, whole),
        "ldexp": (torch.ldexp, x, whole),
        "pow": (torch.pow, positive(n), y),
        "round": (lambda x: x.round(decimals=2), x),
        "threshold": (lambda x: F.threshold(x, 9, 0), whole),
        "clamp": (lambda x, y: x.clamp(min=y), x, y),
        "addcmul": (lambda x, y: x.addcmul(x, y, value=0.5), x, y),
        "native_dropout": (lambda x: aten.native_dropout(x, 0.1, False), x),
        "arange": (lambda x: torch.arange(0.5, x.numel() / 2, 0.5), x),
        "linspace": (lambda x: torch.linspace(0, 1, x.numel()), x),
        "logspace": (lambda x: torch.logspace(0, 1, x.numel()), x),
    }


def reductions(n):
    x, image, side = rows(n), grid(n), math.isqrt(n)
    along = "amax amin argmax argmin max min mean logsumexp std var std_mean var_mean"
    work = {name: (lambda x, name=name: getattr(torch, name)(x, -1), x) for name in along.split()}
    points, classes = randn(side, 19), randint(WIDTH, [len(x)])
    labels = torch.where(torch.arange(91) < 4, randint(91, [n // 910 + 1, 91]), -1)
    return work | {
        "prod": (lambda x: x.prod(-1), 1 + x / 99),
        "_softmax": (lambda x: x.softmax(-1), x),
        "linalg_vector_norm norm": (lambda x: x.norm(dim=-1), x),
        "hash_tensor": (lambda x: torch.hash_tensor(x, [1]), integers(n)),
        "native_layer_norm": (lambda x: F.layer_norm(x, [WIDTH], x[0], x[1]), x),
        "native_group_norm": (lambda x: F.group_norm(x, 6), image),
        "_native_batch_norm_legit": (lambda x: F.batch_norm(x, None, None, training=True), image),
        "_cdist_forward": (lambda x: torch.cdist(x, x, 1), points),
        "_pdist_forward": (F.pdist, points),
        "cov": (torch.cov, rows(n, n // 37)),
        "multi_margin_loss": (F.multi_margin_loss, x, classes),
        "multilabel_margin_loss_forward": (F.multilabel_margin_loss, randn(labels.shape), labels),
        "histc": (lambda x: x.histc(100, -4, 4), x),
        "histogram": (lambda x: x.histogram(100), x),
        "_histogramdd_bin_edges _histogramdd_from_bin_cts _histogramdd_from_bin_tensors": (
            lambda x: torch.histogramdd(x, [9, 9, 9]).hist,
            rows(n, 3),
        ),
        "bincount": (torch.bincount, randint(1000, [n])),
    }


def products(n):
    x, experts, image = rows(n, 200), randn(6, 200, 104).bfloat16(), grid(n // 4)
    ends, batch = torch.arange(1, 7).int() * len(x) // 6, randn(12, n // 1200 + 1, 100)
    return {
        "dot": (torch.dot, randn(n), randn(n)),
        "mv": (torch.mv, x, randn(200)),
        "mm": (torch.mm, x, randn(200, 300)),
        "bmm": (torch.bmm, batch, randn(12, 100, 60)),
        "addbmm": (lambda a, b: torch.addbmm(b[0, 0], a, b), batch, randn(12, 100, 60)),
        "_grouped_mm": (torch._grouped_mm, x.bfloat16(), experts, ends),
        "bilinear": (lambda x, w: F.bilinear(x, x, w), rows(n // 10, 50), randn(10, 50, 50)),
        "convolution": (lambda x, w: F.conv2d(x, w, padding=1), image, randn(48, 24, 3, 3)),
        "convolution: transposed": (
            lambda x, w: F.conv_transpose2d(x, w, stride=2, padding=1),
            image,
            randn(24, 12, 4, 4),
        ),
        "linalg_det": (torch.det, randn(n // 90, 3, 3)),
        "linalg_matrix_exp": (torch.matrix_exp, randn(n // 90, 3, 3)),
    }


def masked_add(x, mask, index, values):
    return aten._unsafe_masked_index_put_accumulate(x, mask, [index], values)


def moving(n):
    x, y, table = rows(n), rows(n), randn(VOCABULARY, 96)
    places, some, ids = randint(WIDTH, x.shape), rows_of(x), randint(VOCABULARY, [n // 96])
    flat, every = randint(x.numel(), [n]), torch.randperm(len(x))
    return {
        "nonzero": (torch.nonzero, x > 0),
        "nonzero_static": (lambda x: x.nonzero_static(size=1000), x > 3),
        "masked_select": (torch.masked_select, x, y > 0),
        "masked_scatter": (torch.masked_scatter, x, y > 0, y),
        "index _unsafe_masked_index": (lambda x, i: x[i], table, ids),
        "index_select": (lambda x, i: x.index_select(0, i), table, ids),
        "gather": (lambda x, i: x.gather(1, i), x, places),
        "take": (torch.take, x, flat),
        "put": (lambda x, i, v: x.put(i, v, True), x, flat, randn(n)),
        "index_put: rows added": (lambda x, i, v: x.index_put([i], v, True), x, some, y),
        "_unsafe_masked_index_put_accumulate": (masked_add, x, y > 0, some, y),
        "index_put: distinct rows": (lambda x, i, v: x.index_put([i], v), x, every, y),
        "index_add": (lambda x, i, v: x.index_add(0, i, v), x, some, y),
        "index_copy": (lambda x, i, v: x.index_copy(0, i, v), x, every, y),
        "index_fill": (lambda x, i: x.index_fill(0, i, 0), x, some),
        "index_reduce": (lambda x, i, v: x.index_reduce(0, i, v, "amax"), x, some, y),
        "scatter": (lambda x, i, v: x.scatter(1, i, v), x, y.argsort(), y),
        "scatter_add": (lambda x, i, v: x.scatter_add(1, i, v), x, places, y),
        "scatter_reduce": (lambda x, i, v: x.scatter_reduce(1, i, v, "amax"), x, places, y),
        "embedding_bag": (lambda i, w: F.embedding_bag(i.view(-1, 4), w), ids.repeat(4), table),
        "embedding_renorm": (lambda w, i: aten.embedding_renorm(w, i, 1, 2), x, some),
        "one_hot": (lambda i: F.one_hot(i, WIDTH), places[:, 0]),
        "searchsorted bucketize": (torch.searchsorted, randn(1000).sort().values, x),
        "isin": (torch.isin, places, places[0, :90]),
        "repeat_interleave": (torch.repeat_interleave, randint(5, [n // 2])),
        "constant_pad_nd": (lambda x: F.pad(x, [1, 1, 1, 1]), grid(n)),
        "expand": (lambda x: x[:, :1].expand(x.shape).contiguous(), x),
        "flip": (lambda x: x.flip(-1), x),
        "roll": (lambda x: x.roll(3, -1), x),
        "unfold": (lambda x: x.unfold(0, 400, 160).contiguous(), randn(n)),
        "diagonal": (lambda x: x.diagonal(0, 2, 3).contiguous(), grid(n)),
        "diagonal_scatter": (lambda x: x.diagonal_scatter(x[..., 0], 0, 2, 3), grid(n)),
        "select_scatter": (lambda x: x.select_scatter(x[0], 0, 1), x),
        "slice_scatter": (lambda x, y: x.slice_scatter(y[:, :9], 1, 5, 14), x, y),
    }


def windows(n):
    work = {"max_pool1d": (lambda x: F.max_pool1d(x, 3, 2), grid(n, 1))}
    for rank in (2, 3):
        x, draws = grid(n, rank), rand(2, 24, rank)
        pools = {"avg_pool": (3, 2, 1), "adaptive_max_pool": (3,), "_adaptive_avg_pool": (3,)}
        for name, options in pools.items():
            pool = getattr(F, f"{name.strip('_')}{rank}d")
            work[f"{name}{rank}d"] = lambda x, pool=pool, options=options: pool(x, *options), x
        pool, unpool = (getattr(F, f"max_{way}{rank}d") for way in ("pool", "unpool"))
        fractional = getattr(aten, f"fractional_max_pool{rank}d")
        work |= {
            f"max_pool{rank}d_with_indices": (
                lambda x, pool=pool: pool(x, 3, 2, 1, return_indices=True),
                x,
            ),
            f"max_unpool{rank}d": (
                lambda y, i, unpool=unpool, sizes=x.shape[2:]: unpool(y, i, 2, output_size=sizes),
                *pool(x, 2, return_indices=True),
            ),
            f"fractional_max_pool{rank}d": (
                lambda x, u, f=fractional, rank=rank: f(x, [2] * rank, [x.size(2) // 2] * rank, u),
                x,
                draws,
            ),
            f"grid_sampler_{rank}d": (
                lambda x, at: F.grid_sample(x, at, align_corners=False),
                x,
                rand(2, *x.shape[2:], rank) * 2 - 1,
            ),
        }
    ranks = {"linear": [1], "bilinear": [2], "bicubic": [2], "trilinear": [3]}
    for mode, each in (ranks | {"nearest": [1, 2, 3], "nearest-exact": [1, 2, 3]}).items():
        for rank in each:
            name = f"{'_' * ('-' in mode)}upsample_{mode.replace('-', '_')}{rank}d"
            x = grid(n // 2**rank, rank)
            work[name] = lambda x, mode=mode: F.interpolate(x, scale_factor=2, mode=mode), x
    for mode in ("bilinear", "bicubic"):
        work[f"_upsample_{mode}2d_aa"] = (
            lambda x, mode=mode: F.interpolate(x, scale_factor=0.4, mode=mode, antialias=True),
            grid(n),
        )
    return work


def onnx_nodes(n):
    """For each, a node and its operands. One that is no tensor is a constant."""
    x, y, image, small = rows(n), rows(n), grid(n), grid(n // 4)
    one, two, pictures = {"x": x}, {"x": x, "z": y}, {"x": image}
    steps, heads = rows(n // 10, 240).view(-1, 4, 60), randn(2, 6, math.isqrt(n // 12), 40)
    scaled = {"x": image, "s": rand(24) + 0.5, "b": randn(24)}
    exact = {"s": torch.tensor(0.05), "p": torch.tensor(128).byte(), "t": torch.tensor(2.0)}
    weights, labels = randn(24, 24, 3, 3), randint(WIDTH, [len(x)])
    unary = "Abs Celu Dropout Expm1 Gelu HardSigmoid HardSwish Hardmax LogSoftmax LpNormalization"
    unary += " Selu Shrink Sign Softsign ThresholdedRelu EyeLike"
    nodes = dict.fromkeys(unary.split(), ("(x)", one))
    for how in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Sum", "SumSquare"):
        nodes[f"Reduce{how}"] = "(x, axes)", {"x": positive(n), "axes": [-1]}
    pooled = "GlobalAveragePool GlobalLpPool GlobalMaxPool MeanVarianceNormalization"
    nodes |= dict.fromkeys(pooled.split(), ("(x)", pictures))
    window = "<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)"
    nodes |= dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], (window, pictures))
    for name, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        w, r = randn(2, 1, 60 * gates, 60) / 12
        nodes[name] = "<hidden_size = 60>(x, w, r)", {"x": steps, "w": w, "r": r}
    for name in ("Blackman", "Hamming", "Hann"):
        nodes[f"{name}Window"] = "(size)", {"size": torch.tensor(n // 10)}
    side, corners = small.shape[2], rand(n // 5000 + 1, 2) * image.shape[2] / 2
    pooled, where = F.max_pool2d(image, 2, return_indices=True)
    where += torch.arange(48).view(2, 24, 1, 1) * image[0, 0].numel()
    boxes = (rand(1, n // 500, 2) * 99).repeat(1, 1, 2) + torch.tensor([0, 0, 9, 9])
    return nodes | {
        "ArgMax ArgMin": ("<axis = 1>(x)", one),
        "Attention": ("<is_causal = 1>(q, k, v)", {"q": heads, "k": heads.flip(2), "v": -heads}),
        "BatchNormalization": ("(x, s, b, b, s)", scaled),
        "BitCast": ("<to = 6>(x)", one),
        "BitShift": ('<direction = "RIGHT">(x, k)', {"x": as_bytes(x), "k": as_bytes(y) % 8}),
        "Cast CastLike": ("<to = 6>(x)", one),
        "CausalConvWithState": ("(x, w)", {"x": grid(n, 1), "w": randn(24, 1, 4)}),
        "CenterCropPad": ("<axes = [2, 3]>(x, shape)", pictures | {"shape": [side, side]}),
        "Clip": ("(x, low, high)", one | {"low": 0.0, "high": 6.0}),
        "Col2Im": (
            "(x, image, block)",
            {"x": randn(2, 54, (side - 2) ** 2), "image": [side, side], "block": [3, 3]},
        ),
        "Compress": ("<axis = 0>(x, keep)", one | {"keep": x[:, 0] > 0}),
        "ConstantOfShape": ("(shape)", {"shape": torch.tensor(x.shape)}),
        "ConvInteger": ("(x, w)", {"x": as_bytes(small), "w": as_bytes(weights)}),
        "ConvTranspose": ("<strides = [2, 2]>(x, w)", {"x": small, "w": weights}),
        "CumSum CumProd": ("(x, axis)", one | {"axis": 1}),
        "DFT": ("(x)", {"x": rows(n // 2, 400)[..., None]}),
        "STFT": (
            "(x, step, window)",
            {"x": randn(1, n // 5, 1), "step": 160, "window": torch.hann_window(400)},
        ),
        "DeformConv": (
            "<pads = [1, 1, 1, 1]>(x, w, at)",
            {"x": small, "w": weights, "at": randn(2, 18, side, side)},
        ),
        "DepthToSpace": ("<blocksize = 2>(x)", pictures),
        "SpaceToDepth": ("<blocksize = 2>(x)", {"x": image[..., 1:, 1:].contiguous()}),
        "DequantizeLinear": ("(x, s, p)", exact | {"x": as_bytes(x)}),
        "QuantizeLinear": ("(x, s, p)", exact | one),
        "DynamicQuantizeLinear": ("(x)", one),
        "Det": ("(x)", {"x": randn(n // 90, 3, 3)}),
        "Div": ("(x, z)", two),
        "Mod": ("(x, z)", {"x": integers(n, 10**6), "z": integers(n)}),
        "Pow": ("(x, z)", {"x": positive(n), "z": y}),
        "Log1p": ("(x)", {"x": positive(n)}),
        "PRelu": ("(x, slope)", one | {"slope": y[0]}),
        "Einsum": ('<equation = "bhqd,bhkd->bhqk">(q, k)', {"q": heads, "k": -heads}),
        "Expand": ("(x, shape)", {"x": x[:1], "shape": [*x.shape]}),
        "Gather": ("(x, i)", one | {"i": rows_of(x)}),
        "GatherND": ("(x, i)", one | {"i": rows_of(x)[:, None]}),
        "Gemm": ("<transB = 1>(x, w, b)", one | {"w": randn(90, WIDTH), "b": randn(90)}),
        "MatMul": ("(x, w)", one | {"w": randn(WIDTH, 90)}),
        "MatMulInteger": ("(x, w)", {"x": as_bytes(x), "w": as_bytes(randn(WIDTH, 90))}),
        "GroupedMatMul": (
            "(x, w, groups)",
            {"x": rows(n // 10, 96), "w": randn(6, 96, 60), "groups": randint(6, [n // 960, 2])},
        ),
        "QLinearConv": (
            "(x, s, p, w, s, p, t, p)",
            exact | {"x": as_bytes(small), "w": as_bytes(weights)},
        ),
        "QLinearMatMul": (
            "(x, s, p, w, s, p, t, p)",
            exact | {"x": as_bytes(x), "w": as_bytes(randn(WIDTH, 90))},
        ),
        "GridSample": ("(x, at)", pictures | {"at": rand(2, *image.shape[2:], 2) * 2 - 1}),
        "GroupNormalization": ("<num_groups = 6>(x, s, b)", scaled),
        "InstanceNormalization": ("(x, s, b)", scaled),
        "LayerNormalization": ("(x, s, s)", one | {"s": y[0]}),
        "RMSNormalization": ("(x, s)", one | {"s": y[0]}),
        "LRN": ("<size = 5>(x)", pictures),
        "MaxUnpool": (
            "<kernel_shape = [2, 2], strides = [2, 2]>(x, i, shape)",
            {"x": pooled, "i": where, "shape": [*image.shape]},
        ),
        "MelWeightMatrix": (
            "(bins, length, rate, low, high)",
            {"bins": 80, "length": 400, "rate": 16000, "low": 0.0, "high": torch.tensor(8e3)},
        ),
        "NegativeLogLikelihoodLoss": ("(x, labels)", one | {"labels": labels}),
        "SoftmaxCrossEntropyLoss": ("(x, labels)", one | {"labels": labels}),
        "NonMaxSuppression": (
            "(boxes, scores, most, iou)",
            {"boxes": boxes, "scores": rand(1, 3, n // 500), "most": [50], "iou": [0.5]},
        ),
        "NonZero": ("(x)", {"x": x > 0}),
        "OneHot": ("(i, depth, values)", {"i": labels, "depth": WIDTH, "values": [0.0, 1.0]}),
        "Pad": ('<mode = "reflect">(x, pads)', pictures | {"pads": [0, 0, 1, 1] * 2}),
        "Range": ("(start, end, step)", {"start": 0, "end": torch.tensor(n), "step": 1}),
        "ReduceProd": ("(x, axes)", {"x": 1 + x / 99, "axes": [-1]}),
        "Resize": ('<mode = "linear">(x, "", by)', {"x": small, "by": [1.0, 1.0, 2.0, 2.0]}),
        "ReverseSequence": ("(x, lengths)", one | {"lengths": randint(len(x), [WIDTH]) + 1}),
        "RoiAlign": (
            "<output_height = 7, output_width = 7, sampling_ratio = 2>(x, rois, i)",
            pictures | {"rois": torch.cat([corners, corners * 2], 1), "i": rows_of(corners) % 2},
        ),
        "RotaryEmbedding": (
            "(x, cos, sin)",
            {"x": heads, "cos": heads[:, 0, :, :20].cos(), "sin": heads[:, 0, :, :20].sin()},
        ),
        "ScatterElements": ("<axis = 1>(x, i, z)", two | {"i": y.argsort()}),
        "ScatterND": ("(x, i, z)", two | {"i": torch.randperm(len(x))[:, None]}),
        "Slice": ("(x, start, end, axis)", one | {"start": [3], "end": [-3], "axis": [1]}),
        "Squeeze": ("(x)", {"x": x[None]}),
        "Unsqueeze": ("(x, axes)", one | {"axes": [0]}),
        "TensorScatter": ("(x, new)", {"x": image, "new": image[:, :, :1].contiguous()}),
        "TfIdfVectorizer": (
            f'<mode = "TF", min_gram_length = 1, max_gram_length = 1, max_skip_count = 0, '
            f"ngram_counts = [0], pool_int64s = {[*range(30)]}, ngram_indexes = {[*range(30)]}>(x)",
            {"x": integers(n // 10).long()},
        ),
        "Pack": ("<bits = 4>(x)", {"x": integers(n, 16).byte()}),
        "Unpack": ("<bits = 4>(x, count)", {"x": as_bytes(x), "count": 2 * WIDTH}),
        "DequantizePacked": (
            f'<format = "gguf:q8_0", shape = [{n // 32}, 32]>(x)',
            {"x": randint(60, [n // 32 * 34], dtype=torch.uint8)},
        ),
        "TopK": ("(x, k)", {"x": rows(n, VOCABULARY), "k": [50]}),
        "Unique": ("(x)", {"x": randint(VOCABULARY, [n])}),
    }


def onnx_models(n):
    results = {"TopK": "y, i", "DynamicQuantizeLinear": "y, s, p", "CausalConvWithState": "y, s"}
    work = {}
    for name, (call, operands) in onnx_nodes(n).items():
        op = name.split()[0]
        opset = 21 if op != "LpNormalization" else 19
        if not onnx.defs.has(op, opset):
            opset = onnx.defs.get_schema(op).since_version
        node = f"{results.get(op, 'y')} = {op}{call}"
        work["onnx " + name] = case(node, opset, **operands)
    return work


def others(n):
    groups = elementwise, reductions, products, moving, windows, onnx_models
    return {name: work for group in groups for name, work in group(n).items()}
