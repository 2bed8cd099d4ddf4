"""Nothing here is timed."""

import json
import runpy
from pathlib import Path

from helpers import T, aten

import workbench as wb
from workbench.cli import main
from workbench.core import registry
from workbench.support import schemas
from workbench.tools.bench.benchmark import Benchmark, Timing

X = T([1.0, 2.0])


def test_a_benchmark_times_only_what_is_correct():
    wb.decomposition(aten.abs.default)(lambda x: x + 1)
    benchmark = wb.bench(aten.abs.default, X, runner="jit", rounds=1)
    statuses = {timing.peer: (timing.status, bool(timing.seconds)) for timing in benchmark.timings}
    assert statuses.pop("ours, jit") == ("wrong", False) and not benchmark.ok
    assert statuses == dict.fromkeys(["eager torch", "ONNX Runtime", "upstream, jit"], ("ok", True))
    assert "wrong" in repr(benchmark) and "<img" in benchmark._repr_mimebundle_()[0]["text/html"]


def test_the_bench_command_shows_a_peer_that_fails(capsys):
    assert main(["bench", "aten.kthvalue", "--sizes", "16", "--runner", "iree", "--json"]) == 0
    rows = {row["peer"]: row for row in json.loads(capsys.readouterr().out)["timings"]}
    assert rows["upstream, iree"]["status"] == "failed" and rows["upstream, iree"]["median"] is None
    ours = rows["ours, iree"]
    assert ours["quartiles"][0] <= ours["median"] <= ours["quartiles"][1] and ours["transfer"] > 0


def test_a_small_ratio_keeps_two_digits():
    timings = [Timing(peer, 1, "x", seconds=[s]) for peer, s in [("a", 1.0), ("b", 0.00304)]]
    assert repr(Benchmark("op", timings, 1, False)).split()[-1] == "0.0030"


def test_every_shipped_op_has_a_workload():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/workloads.py"))
    names = script["families"](5000) | script["others"](5000)
    covered = {op for name in names for op in name.partition(":")[0].split()}
    shipped = {schemas.op_name(entry.op) for entry in registry.entries()}
    ours = {name for name in shipped if not name.startswith("workbench.")}
    missing = {name for name in ours if name.split(".")[1] not in covered}
    assert missing == {"onnx.If", "onnx.Loop", "onnx.Scan"}  # the benchmark has a part for loops
