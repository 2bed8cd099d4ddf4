"""`transformers` models, called by keyword and without a wrapper."""

import architectures
import pytest

import workbench as wb

QUICK = ["MixtralForCausalLM", "T5ForConditionalGeneration"]
NAMES = [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in architectures.MODELS]


@pytest.mark.parametrize("name", NAMES)
def test_it_is_correct_on_linalg(name):
    model, kwargs = architectures.built(name)
    wb.check(model, kwargs=kwargs, targets=["linalg"]).assert_ok()


@pytest.mark.slow
@pytest.mark.parametrize("target", ["tosa", "stablehlo"])
@pytest.mark.parametrize("name", architectures.MODELS)
def test_it_is_correct_on_the_static_targets(name, target):
    model, kwargs = architectures.built(name)
    wb.check(model, kwargs=kwargs, targets=[target]).assert_ok()


@pytest.mark.slow
@pytest.mark.parametrize("name", architectures.MODELS)
def test_its_triage_is_ok(name):
    model, kwargs = architectures.built(name)
    assert (found := wb.triage(model, kwargs=kwargs)).ok, found
