import json
import os
import signal
import subprocess
import time

import pytest
from helpers import script, tool_path

from workbench.cli import main
from workbench.core.external import compiler_for
from workbench.errors import WorkbenchError
from workbench.support.process.pool import in_a_fork
from workbench.tools.audit import catalogue, one_op, results

QUICK = ["--target", "linalg", "--budget", "2"]
OPS = ["aten.sort.default", "aten.tanh.default", "aten.erfc.default"]


def audit(folder, *words):
    command = [tool_path("workbench"), "audit", *map(str, words)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """A folder with an audit that was interrupted, and then resumed."""
    folder = tmp_path_factory.mktemp("audit")
    journal = folder / "audit.json.partial"
    command = [tool_path("workbench"), "audit", *OPS, *QUICK, "--jobs", "1"]

    def interruptible():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, cwd=folder, preexec_fn=interruptible) as first:
        while first.poll() is None and not (journal.exists() and "erfc" in journal.read_text()):
            time.sleep(0.02)
        first.send_signal(signal.SIGINT)
    assert first.returncode == 130 and os.listdir(folder) == [journal.name]
    journal.write_text(journal.read_text().replace("no lowering", "<b>kept") + '["aten.so')
    done = audit(folder, *OPS, *QUICK)
    assert done.returncode == 1 and done.stdout.startswith("wrong   aten.sort on linalg"), done
    return folder


def test_an_audit_and_its_changes(stock, tmp_path):
    assert sorted(os.listdir(stock)) == ["audit.html", "audit.json"]
    data = json.loads((stock / "audit.json").read_text())
    assert data["version"] == 1 and data["totals"]["aten on linalg"]["wrong"] == 1
    rows = {row.op: row for row in results.read([stock / "audit.json"]).rows()}
    verdicts = [rows[f"aten.{name}"].verdict for name in ("sort", "erfc", "tanh")]
    assert verdicts == ["wrong", "missing", "right"]
    assert "kept" in rows["aten.erfc"].failures[0]["detail"]  # it was not done again
    assert rows["aten.sort"].failures[0]["inputs"].startswith("(torch.tensor(")
    page = (stock / "audit.html").read_text()
    assert page.index("aten.sort") < page.index("aten.erfc") < page.index("aten.tanh")
    assert "&lt;b&gt;kept" in page and "<script" not in page and "src=" not in page

    build = script(tmp_path / "opt", '"$OPT" "$@" | sed s/math.tanh/math.atan/')
    done = audit(stock, *OPS, "--target", "linalg", "--opt", build, "--baseline", "audit.json")
    assert done.returncode == 1 and done.stdout.startswith("REGRESSED aten.tanh on linalg: correct")
    assert "sort" not in done.stdout and "1 regressed and 0 improved" in done.stdout
    assert "Since the baseline" in (stock / "audit-2.html").read_text()
    merging = ["audit", "--merge", str(stock / "audit.json"), "-o", str(tmp_path / "a.json")]
    assert main([*merging, "--baseline", str(stock / "audit-2.json")]) == 0


@pytest.mark.slow
def test_with_our_decompositions(tmp_path):
    done = audit(tmp_path, "aten.nonzero.default", "onnx.NonZero", "--target", "linalg")
    assert done.returncode == 1 and "crashed aten.nonzero on linalg" in done.stdout
    done = audit(tmp_path, "nonzero.default", "NonZero", "--decompose", "--baseline", "audit.json")
    assert done.returncode == 0 and "improved aten.nonzero on linalg" in done.stdout


def row(verdict, **cases):
    counts = dict.fromkeys(cases.values(), 1)
    cell = {"verdict": verdict, "counts": counts, "failures": [], "cases": cases}
    settings = {"budget": 8, "seed": 0, "runners": ["jit"], "targets": ["linalg"], "shard": "1/1"}
    return results.Audit(settings, {"aten.op": {"targets": {"linalg": cell}}}, {})


@pytest.mark.parametrize(
    ("old", "new", "is_worse"),
    [
        (row("wrong", a="wrong", b="right"), row("wrong", a="wrong", b="right"), []),
        (row("wrong", a="wrong", b="right"), row("wrong", a="wrong", b="crashed"), [True]),
        (row("wrong", a="wrong", b="right"), row("wrong", a="right", b="wrong"), [True]),
        (row("missing", a="missing", b="right"), row("missing", a="missing"), [True]),
        (row("missing", a="missing"), row("wrong", a="wrong"), [True]),
        (row("right", a="right"), row("")._replace(ops={"aten.op": {"skipped": "why"}}), [True]),
        (row("crashed", a="crashed"), row("right", a="right"), [False]),
    ],
)
def test_what_counts_as_a_regression(old, new, is_worse):
    assert [change.is_worse for change in new.changes(old)] == is_worse


def test_only_all_the_shards_of_one_audit_are_merged(tmp_path):
    def shard(name, place, **settings):
        whole = row("right", a="right")
        settings = whole.settings | settings | {"shard": place}
        part = results.Audit(settings, {name: whole.ops["aten.op"]}, {})
        (path := tmp_path / f"{len(os.listdir(tmp_path))}.json").write_text(part.to_json())
        return path

    first = shard("a", "1/2")
    assert list(results.merged([first, shard("b", "2/2")]).ops) == ["a", "b"]
    for others in [[], [shard("a", "2/2")], [shard("b", "2/2", opt=["mine"])]]:
        with pytest.raises(WorkbenchError, match="shard"):
            results.merged([first, *others])


def test_a_build_that_does_nothing_proves_nothing(tmp_path):
    settings = (
        ["linalg"],
        ["jit"],
        1,
        0,
        10,
        "1/1",
        compiler_for(opt=script(tmp_path / "opt", "cat")),
    )
    found = in_a_fork(lambda: one_op.audited(one_op.Settings(*settings), "aten.tanh", 0), "", 120)
    assert found["targets"]["linalg"]["verdict"] == "missing"


def test_shards_part_the_ops():
    every = catalogue.chosen(["onnx.Reduce*", "onnx.Det"], "1/1")
    shards = [catalogue.chosen(["onnx.Reduce*", "onnx.Det"], f"{n}/3") for n in (1, 2, 3)]
    assert len(every) > 10 and sorted(name for shard in shards for name in shard) == every


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["onnx.Nothing*"], "no op with samples matches"),
        (["--shard", "0/2"], "I from 1 to N"),
        (["--jobs", "0"], "--jobs must be"),
        (["--baseline", "mine.json"], "not the JSON that `workbench audit` writes"),
        (["-o", "mine.json"], "not the JSON that `workbench audit` writes"),
        (["-o", "page.json"], "is not an audit's page"),
        (["-o", "old.json", "--baseline", "old.json"], "is the baseline"),
        (["--baseline", "old.json", "--seed", "3"], "another seed"),
        (["--decompose", "--opt", "cat"], "give one or the other"),
    ],
)
def test_bad_options_change_no_file(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    mine = {"mine.json": "[1]", "page.html": "<p>", "old.json": row("right", a="right").to_json()}
    for name, text in mine.items():
        (tmp_path / name).write_text(text)
    assert main(["audit", "onnx.Neg", *words] if words[0][0] == "-" else ["audit", *words]) == 2
    assert message in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == mine


SILENTLY_WRONG = """aten.constant_pad_nd aten.sort aten.topk aten.logcumsumexp aten.gather
aten.scatter_add aten.embedding_bag.padding_idx onnx.DequantizeLinear onnx.BitShift onnx.LRN
onnx.DynamicQuantizeLinear onnx.GridSample onnx.LSTM onnx.QLinearMatMul onnx.SpaceToDepth
onnx.SoftmaxCrossEntropyLoss onnx.LpNormalization onnx.ScatterElements onnx.HammingWindow
onnx.AveragePool"""


@pytest.mark.slow
def test_the_wheels_known_wrong_answers_are_found(tmp_path):
    audit(tmp_path, *SILENTLY_WRONG.split(), "--target", "linalg")
    wrong = {r.op for r in results.read([tmp_path / "audit.json"]).rows() if r.verdict == "wrong"}
    assert set(SILENTLY_WRONG.split()) <= wrong
