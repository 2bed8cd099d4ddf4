"""Emitted TOSA on Arm's reference model, which shares no code with MLIR's lowering of TOSA."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import architectures
import numpy as np
import pytest
import torch
from test_stock_iree import WITH_A_REFERENCE

import workbench as wb
from workbench.core.program import Program
from workbench.errors import NoLowering, Refusal
from workbench.support import tensors

pytestmark = pytest.mark.slow


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    """The package pins an older numpy, so it gets a folder of its own."""
    folder = tmp_path_factory.mktemp("tosa")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder]
    subprocess.run([*pip, "tosa-tools==2026.8.0"], check=True, capture_output=True)
    return folder / "bin"


def _through_identity(returned):
    pairs = list(zip(returned[1].split(", "), returned[2].split(", "), strict=True))
    lines = [f"%out{n} = tosa.identity {x} : ({t}) -> {t}\n" for n, (x, t) in enumerate(pairs)]
    names = ", ".join(f"%out{n}" for n in range(len(pairs)))
    return f"{''.join(lines)}return {names} : {returned[2]}"


class OnTheReferenceModel:
    """Called as the result of `program.compile()` is."""

    def __init__(self, program, tools):
        self.signature, self.tools = program.signature(), tools
        self.workarounds, self.containers = (), program._modules[0].decomposed.containers
        types = [*self.signature.inputs, *self.signature.results]
        if any(0 in t.shape or t.dtype == "bfloat16" for t in types) or any(
            map(any, self.containers)
        ):
            raise Refusal("the model's files hold no empty tensor, bfloat16 or sequence")
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        text = program.mlir.replace(f"@{self.signature.name}(", "@main(")
        # The model wants an input, and writes no file for a result that is an input.
        text = text.replace("@main()", "@main(%unused: tensor<1xf32>)")
        (self.folder / "a.mlir").write_text(re.sub(r"return (.*) : (.*)", _through_identity, text))
        self.run("tosa-opt", "a.mlir", "--tosa-serialize", "--tosa-flatbuffer-filename=a.tosa")

    def run(self, tool, *words):
        command = [self.tools / tool, *words]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=300)
        if done.returncode:
            raise NoLowering(f"{tool}: {(done.stderr or done.stdout)[:400]}")

    def __call__(self, *inputs):
        words = ["--tosa_file", "a.tosa", "--tosa_level", "NONE"]
        inputs = inputs or [torch.zeros(1)]
        for n, x in enumerate(inputs):
            array = tensors.to_numpy(x)
            np.save(self.folder / f"ifm{n}.npy", array.view(array.dtype.str.replace("u", "i")))
        counts = len(inputs), len(self.signature.results)
        for side, name, count in zip(["ifm", "ofm"], ["Input", "Output"], counts, strict=True):
            words += [f"--{side}_name", ",".join(f"Tosa{name}_{n}" for n in range(count))]
            words += [f"--{side}_file", ",".join(f"{side}{n}.npy" for n in range(count))]
        self.run("tosa_reference_model", *words)
        results = [
            np.load(self.folder / f"ofm{n}.npy").astype(t.dtype).reshape(t.shape)
            for n, t in enumerate(self.signature.results)
        ]
        return tuple(map(torch.from_numpy, results))


@pytest.fixture
def judged(tools, monkeypatch):
    monkeypatch.setattr(Program, "compile", lambda program, _: OnTheReferenceModel(program, tools))


@pytest.mark.parametrize(
    "name", ["ResNetForImageClassification", "ViTForImageClassification", "LlamaForCausalLM"]
)
def test_a_model(name, judged):
    model, kwargs = architectures.built(name)
    wb.check(model, kwargs=kwargs, targets=["tosa"]).assert_ok()


def test_powers_outside_the_domain_of_tosas_own(judged):
    x = torch.tensor([0, -2, 0.5, 3, torch.inf, torch.nan])
    wb.check(lambda x: (x.sqrt(), x**2, x**-1, x[:, None] ** x), x, targets=["tosa"]).assert_ok()


@pytest.mark.parametrize("name", WITH_A_REFERENCE)
def test_a_shipped_ops_own_cases(name, judged):
    try:
        report = wb.check(name, cases=2, budget=0, jobs=0, targets=["tosa"])
    except wb.WorkbenchError as error:
        assert "not registered for tosa" in str(error)
        pytest.skip("it has no decomposition for TOSA")
    tried = [o for o in report.outcomes if o.target == "tosa" and o.has_values]
    if all(o.status == "refused" for o in tried):
        pytest.skip("TOSA cannot express these cases")
    assert [f"{o.case}: {o.detail}" for o in tried if o.status == "failed"] == []
