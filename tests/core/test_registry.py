import shutil
import subprocess
import sys

import pytest
from helpers import ROOT

CLAIM = "import workbench as wb\nwb.decomposition({})(lambda x: {})\n"
THREADS = """
import threading
from workbench.core import registry
start, found = threading.Barrier(4), []
def first_call(number):
    start.wait()
    if number == 0:
        import workbench.ops.nonzero
    found.append(len(registry.functions_for("linalg")))
threads = [threading.Thread(target=first_call, args=[number]) for number in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(found == [len(registry.functions_for("linalg"))] * 4)
"""


@pytest.fixture
def run_with_shipped(tmp_path):
    """Runs code on a copy of the package that has further modules in its ops/."""
    shutil.copytree(ROOT / "workbench", tmp_path / "workbench")

    def run(code, **modules):
        for name, source in modules.items():
            (tmp_path / f"workbench/ops/{name}.py").write_text(source)
        command = [sys.executable, "-c", code]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
        return done.stdout + done.stderr

    return run


def test_threads_never_see_it_half_filled(run_with_shipped):
    assert run_with_shipped(THREADS, a_slow_one="import time; time.sleep(0.5)") == "True\n"


def test_two_shipped_modules_may_not_claim_one_op(run_with_shipped):
    code = """
import workbench as wb
for _ in range(2):
    try: wb.decomposition_table()
    except wb.WorkbenchError as error: print(error)
"""
    said = run_with_shipped(code, other=CLAIM.format('"onnx.NonZero"', 1))
    both = "workbench/ops/nonzero.py and workbench/ops/other.py both decompose onnx.NonZero"
    assert said.count(both) == 2


def test_a_module_that_is_overridden_does_so_whichever_loads_first(run_with_shipped):
    code = """
from workbench.core.registry import functions_for
for target in ("linalg", "tosa"):
    print(functions_for(target)["onnx.ScatterND"](0), functions_for(target)["onnx.CumSum"](0))
"""
    first, last = CLAIM.format('"onnx.ScatterND"', 1), CLAIM.format('"onnx.CumSum"', 2)
    assert run_with_shipped(code, a_first=first, z_last=last) == "1 2\n1 2\n"


def test_in_its_own_notebook_a_module_is_left_out_with_those_that_import_it(run_with_shipped):
    code = """
import os
from workbench.core import registry
notebook = registry.SHIPPED_FOLDER.parents[1] / "notebooks/ops/aten/sort.ipynb"
os.environ["JPY_SESSION_NAME"] = str(notebook)
names = "aten.topk", "aten.unique_dim", "aten.cumsum"
print([registry.find_op(name) in registry.functions_for(None) for name in names])
"""
    assert run_with_shipped(code) == "[False, False, True]\n"


def test_a_shipped_variant_holds_whichever_module_loads_first(run_with_shipped):
    code = """
from workbench.core.registry import functions_for
print([functions_for(target)["onnx.Mine"](0) for target in ("linalg", "tosa")])
"""
    variant = CLAIM.format('"onnx.Mine", targets="tosa"', 2)
    general = CLAIM.format('"onnx.Mine"', 1)
    assert run_with_shipped(code, a=variant, b=general) == "[1, 2]\n"
