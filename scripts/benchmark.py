"""Prints the figures of docs/results.md on speed and memory: `make bench`.

Each time is a ratio within this run. `python scripts/benchmark.py table` runs one part alone.
"""

import functools
import math
import statistics
import sys
import threading
import time
import warnings

import iree.compiler
import iree.runtime
import numpy as np
import onnx
import psutil
import torch
import workloads
from torch_mlir import fx

import workbench as wb
from workbench.support.process import jobs

N = 2**20
SIZES = 37_009, 1_310_003
DEVICE = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]


def sparse(size, share):
    return (torch.rand(size) < share).float()


def work(scale):
    """Names, and for each a function and the maker of its inputs."""
    n, rows = scale * N, scale * 1024
    return {
        "nonzero, half nonzero": (torch.nonzero, lambda: [sparse(n, 0.5)]),
        "nonzero, 1% nonzero": (torch.nonzero, lambda: [sparse(n, 0.01)]),
        "rows of a table": (
            lambda x, i: x[i],
            lambda: [torch.randn(50257, 768), torch.randint(50257, [rows])],
        ),
        "two indices": (
            lambda x, i, j: x[i, j],
            lambda: [torch.randn(1024, 1024), *torch.randint(1024, [2, n])],
        ),
        "kthvalue, many rows": (lambda x: x.kthvalue(512), lambda: [torch.randn(rows, 1024)]),
        "kthvalue, the median": (lambda x: x.kthvalue(n // 2), lambda: [torch.randn(1, n)]),
    }


def on_iree(work):
    """Our time over the reference's, or why there is none."""
    try:
        found = wb.bench(*work, runner="iree", upstream=False, rounds=3)
    except wb.WorkbenchError as error:
        return error.summary
    return found.ratio(ours := found.timings[-1]) or ours.detail or "the reference cannot run it"


def worst_first(title, work):
    found = {name: on_iree(each) for name, each in work.items()}
    timed = {name: ratio for name, ratio in found.items() if not isinstance(ratio, str)}
    print(f"{title}, on IREE ÷ eager torch or ONNX Runtime")
    for name in sorted(found, key=lambda name: -timed.get(name, math.inf)):
        print(f"{shown(found[name]):>8}  {name}")
    print(f"geometric mean: {statistics.geometric_mean(timed.values()):.2f}\n", flush=True)


def families(sizes=SIZES):
    for size in sizes:
        worst_first(f"scans, sorts and selections of {size:,}", workloads.families(size))


def library(sizes=SIZES):
    for size in sizes:
        worst_first(f"the other ops, of {size:,}", workloads.others(size))


def family_growth():
    """At the second step the data outgrows the cache, for eager torch too."""
    steps = [workloads.families(size) for size in (SIZES[-1] // 10, SIZES[-1], SIZES[-1] * 10)]
    for name in steps[0]:
        work = [step[name] for step in steps]
        ours = [min(wb.emit(*w).compile("iree", threads=2).timed(w[1:], 3)[1]) for w in work]
        eager = [min(timed(*w) for _ in range(3)) for w in work]
        factors = (np.round(np.divide(seconds[1:], seconds[:-1]), 1) for seconds in (ours, eager))
        print("{}, at ten times the size, twice: {}, eager {}".format(name, *factors), flush=True)


def in_stock_iree(program, inputs):
    """A call of the emitted text, compiled with only the flags that name the device."""
    binary = iree.compiler.compile_str(program.mlir, extra_args=DEVICE)
    module = iree.runtime.load_vm_flatbuffer(binary, driver="local-task")
    device = iree.runtime.get_device("local-task")
    arrays = [iree.runtime.asdevicearray(device, x.numpy()) for x in inputs]
    return functools.partial(module[program.signature().name], *arrays)


def stock_flags():
    for dynamic in (False, True):
        found = {}
        for name, (function, inputs) in work(1).items():
            program = wb.emit(function, *(given := inputs()), dynamic=dynamic)
            peers = in_stock_iree(program, given), functools.partial(function, *given)
            ours, eager = (np.median([timed(peer) for _ in range(25)]) for peer in peers)
            found[name] = ours / eager
        print(f"stock flags, {'dynamic' if dynamic else 'static'}:")
        print(*(f"{name} {ratio:.2f};" for name, ratio in found.items()))
        print(f"geometric mean: {statistics.geometric_mean(found.values()):.2f}\n")


def ratios(benchmark):
    return {t.peer: benchmark.ratio(t) or t.status for t in benchmark.timings[1:]}


def shown(value):
    return value if isinstance(value, str) else f"{value:.2f}"


def table():
    for dynamic in (False, True):
        ours = []
        for name, (function, inputs) in work(1).items():
            found = ratios(wb.bench(function, *inputs(), dynamic=dynamic, upstream=not dynamic))
            ours.append(found["ours, iree"])
            print(
                f"{name}, dynamic:" if dynamic else f"{name}:",
                *(f"{peer} {shown(r)};" for peer, r in found.items()),
            )
        print(f"geometric mean on iree: {statistics.geometric_mean(ours):.2f}\n")


def peak_bytes(call):
    """How far the worker's memory rises during `call`."""
    process = psutil.Process(jobs.call("os:getpid", stage="memory"))
    before, seen, done = process.memory_info().rss, [], threading.Event()

    def watch():
        while not done.wait(0.001):
            seen.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    result = call()
    done.set()
    watcher.join()
    return result, max(seen) - before


def growth():
    for name in work(1):
        measured = []
        for scale in (1, 10):
            function, inputs = work(scale)[name]
            inputs = inputs()
            jobs.stop()
            run = wb.emit(function, *inputs).compile("iree", threads=2)
            (_, seconds), memory = peak_bytes(lambda: run.timed(inputs, 15))  # noqa: B023
            measured.append((statistics.median(seconds), memory))
        time_ratio, memory_ratio = np.divide(*measured[::-1])
        print(
            f"{name}, at ten times the size: {time_ratio:.1f}× the time, {memory_ratio:.1f}× "
            "the memory"
        )


LOOP = """<ir_version: 9, opset_import: ["" : 17]>
g (int64 count, float[64] x) => (float[64] y, float[n, 64] rows) {
  y, rows = Loop(count, "", x) <body = b (int64 i, bool go, float[64] v)
                                      => (bool again, float[64] w, float[64] row) {
    w = Add(v, x)
    row = Identity(w)
    again = CONDITION
  }>
}"""


def loops():
    counted = onnx.parser.parse_model(LOOP.replace("CONDITION", "Identity(go)"))
    found = ratios(wb.bench(counted, torch.tensor(10_000), torch.ones(64), upstream=False))
    print(
        "10,000 counted iterations ÷ ONNX Runtime:",
        *(f"{peer} {shown(r)};" for peer, r in found.items()),
    )
    stop = (
        "total = ReduceSum<keepdims = 0>(w) limit = Constant<value_float = 1e30>() again = "
        "Less(total, limit)"
    )
    run = wb.emit(onnx.parser.parse_model(LOOP.replace("again = CONDITION", stop))).compile()

    def seconds(iterations):
        return min(timed(run, torch.tensor(iterations), torch.ones(64)) for _ in range(15))

    print(
        "30,000 iterations ÷ 3,000 under a computed condition, whole calls: "
        f"{seconds(30_000) / seconds(3_000):.1f}"
    )


def timed(function, *inputs):
    start = time.perf_counter()
    function(*inputs)
    return time.perf_counter() - start


def by_stock_tools(function, *inputs):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, *xs: function(*xs)})()
    lowered = fx.export_and_import(module, *inputs, output_type="linalg-on-tensors")
    text = lowered.operation.get_asm(print_generic_op_form=True)
    binary = iree.compiler.compile_str(text, extra_args=["--iree-input-type=tm_tensor", *DEVICE])
    return iree.runtime.load_vm_flatbuffer(binary, driver="local-task").main(
        *(x.numpy() for x in inputs)
    )


def latency():
    def indexed(n):
        return [torch.randn(n, 5), torch.tensor([1, 0])]

    # A `?` hides the size, so there the dtype makes the signature new.
    dtypes = [dtype for dtype in wb.Draw.dtypes if dtype != torch.bool]
    functions = {
        "softmax of a product": (lambda x: (x @ x.T).softmax(1), lambda n: [torch.randn(n, 5)]),
        "index": (lambda x, i: x[i], indexed),
        "nonzero": (torch.nonzero, lambda n: [torch.randn(n, 5)]),
        "dynamic nonzero": (torch.nonzero, lambda n: [torch.ones(3, 5, dtype=dtypes[n - 3])]),
        "kthvalue, short rows": (lambda x: x.kthvalue(2), lambda n: [torch.randn(n, 5)]),
        "kthvalue, long rows": (lambda x: x.kthvalue(2), lambda n: [torch.randn(n, 500)]),
    }
    stock = [timed(by_stock_tools, lambda x, i: x[i], *indexed(n)) for n in range(3, 11)]
    print(f"index by torch.export, torch-mlir and IREE: {(unit := np.median(stock[1:])):.2f} s")
    for name, (function, inputs) in functions.items():

        def to_result(*xs, function=function, dynamic="dynamic" in name):
            return wb.emit(function, *xs, dynamic=dynamic).compile()(*xs)

        ours = np.median([timed(to_result, *inputs(n)) for n in range(3, 11)][1:])
        print(f"{name}, new signature to result: {ours:.2f} s, or {ours / unit:.2f} of that")


def chain(nodes):
    calls = ["Tanh({})", "Add({}, v0)", "Neg({})", "Mul({}, v0)"]
    body = "\n".join(f"v{n + 1} = {calls[n % 4].format(f'v{n}')}" for n in range(nodes))
    graph = f"g (float[2,8] v0) => (float[2,8] v{nodes}) {{{body}}}"
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> {graph}')


def traced(ops):
    def function(x):
        for _ in range(ops // 2):
            x = x.tanh() + 1
        return x

    return timed(wb.emit, function, torch.ones(8))


def with_weights(size):
    """Of `size` megabytes."""
    return timed(wb.emit, torch.nn.Linear(500, 500 * size), torch.ones(2, 500))


def compiled_chain(nodes):
    model = chain(nodes)
    return timed(lambda x: wb.emit(model).compile()(x), torch.rand(2, 8))


def broadcasts():
    def function(x, y):
        z = x
        for _ in range(100):
            z = (z * y + x).tanh()
        return z

    def seconds(dynamic, size):
        given = torch.rand(2, size, 3)
        return timed(lambda: wb.emit(function, *given, dynamic=dynamic).compile()(*given))

    seconds(True, 2)  # warms up
    function.__name__ = "again"  # so that nothing is cached
    ratio = seconds(True, 5) / seconds(False, 7)
    print(f"emit and compile of 300 ops, dynamic ÷ static: {ratio:.1f}")


def models():
    sized = {
        "emit of traced ops": (200, traced),
        "compile and run of ONNX nodes": (500, compiled_chain),
        "emit of megabytes of weights": (20, with_weights),
    }
    for name, (size, seconds) in sized.items():
        seconds(size // 10)  # warms up
        small, large = seconds(size), seconds(10 * size)
        print(f"{name}, {10 * size} ÷ {size}: {large:.1f} s ÷ {small:.1f} s = {large / small:.1f}")


class HiddenStates(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model.eval()

    def forward(self, ids):
        return self.model(ids, use_cache=False)[0]


def transformers():
    from transformers import AutoConfig, AutoModel

    sizes = {"num_hidden_layers": 4, "hidden_size": 192, "num_attention_heads": 4}
    for name in ("gpt2", "llama"):
        config = AutoConfig.for_model(name, vocab_size=100, intermediate_size=256, **sizes)
        model, found = HiddenStates(AutoModel.from_config(config)), []
        for part in model.modules():  # stock torch-mlir finds no buffer that is not saved
            part._non_persistent_buffers_set.clear()
        stock = functools.partial(fx.export_and_import, output_type="linalg-on-tensors")
        for length in range(15, 21):  # a new signature each time
            ids = torch.ones(1, length, dtype=torch.int64)
            found.append(timed(wb.emit, model, ids) / timed(stock, model, ids))
        print(f"emit of {name} ÷ stock export_and_import: {np.median(found[1:]):.2f}")


def megabytes():
    host = psutil.Process()
    in_worker = sum(child.memory_info().rss for child in host.children(recursive=True))
    return f"host {host.memory_info().rss / 2**20:.0f} MB, worker {in_worker / 2**20:.0f} MB"


def memory():
    jobs.stop()
    for count in range(1, 5001):
        x = torch.ones(count)
        run = wb.emit(lambda x: x.cumsum(0) * 2, x).compile()
        run(x)
        if count % 1000 == 0:
            print(f"after {count} rounds: {megabytes()}", flush=True)
    for runner in ("jit", "iree"):
        run = wb.emit(torch.nonzero, x).compile(runner)
        for count in range(1, 10_001):
            run(x)
            if count in (1000, 5000, 10_000):
                print(f"after {count} calls on {runner}: {megabytes()}", flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    warnings.simplefilter("ignore", FutureWarning)  # of torch.export
    for part in sys.argv[1:] or [
        "table",
        "growth",
        "stock_flags",
        "families",
        "family_growth",
        "library",
        "loops",
        "latency",
        "broadcasts",
        "models",
        "transformers",
        "memory",
    ]:
        globals()[part]()
