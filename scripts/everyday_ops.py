"""PyTorch's everyday ops, each called as a user would on some of its OpInfo samples.

An op counts as right only if every sample is. It counts under its worst verdict otherwise.
"""

import argparse
import contextlib
import fnmatch
import itertools
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

import workbench as wb
from workbench.checking import check
from workbench.checking.cases.draw import Draw
from workbench.checking.cases.samples import LARGEST
from workbench.core.executable import UNCHECKED
from workbench.errors import first_line
from workbench.support import tensors
from workbench.support.process import pool
from workbench.support.torch_private.eager import Intercept, op_infos

PARTS = 2  # of an op's samples, each a task of its own
VERDICTS = ["wrong", "crashed", "refused", "right"]
LEFT_OUT = re.compile(
    r"special\.|fft\.|i?stft|sparse\.|to_sparse|jiterator|(new_)?empty|_|torch\.ops"
    r"|complex|polar|c(float|double|half)$|view_as_(real|complex)|imag$"  # complex numbers
    r"|(linalg\.)?(cholesky|det|eig|householder|inv|ldl|lstsq|lu|matrix_rank|pinv|qr|slogdet|solve"
    r"|svd|tensorinv|tensorsolve|cond|geqrf|ormqr|logdet|triangular_solve|pca_lowrank)"
)


def name_of(info: Any) -> str:
    return ".".join(filter(None, [info.name, info.variant_test_name]))


def samples_of(info: Any, dtype: torch.dtype, count: int) -> list:
    """Evenly spaced among the small ones that have values, or with a `count` of 0, all."""
    torch.manual_seed(0)
    supported = info.supported_dtypes("cpu")
    dtype = next((each for each in (dtype, torch.float32, torch.int64) if each in supported), None)
    every = list(info.sample_inputs("cpu", dtype)) if dtype else []
    if not count:
        return every
    usable = [sample for sample in every if is_usable(info, sample)]
    places = {(2 * n + 1) * len(usable) // (2 * count) for n in range(count)}
    return [usable[place] for place in sorted(places)] if usable else []


def is_usable(info: Any, sample: Any) -> bool:
    def refusing_those_left_out(op: Any, args: tuple, kwargs: dict) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in op.tags and "attention" not in str(op)
        if is_random or re.search(r"linalg_(svd|inv)", str(op)):
            raise ValueError
        return op(*args, **kwargs)

    function, inputs = as_call(info, sample)
    try:
        with Intercept(refusing_those_left_out):
            results = tensors.as_tensors(function(*(x.clone() for x in inputs)))
    except Exception:
        return False
    is_plain = all(x.layout == torch.strided and x.dtype in Draw.dtypes for x in inputs + results)
    is_small = is_plain and all(x.numel() <= 4 * LARGEST for x in inputs + results)
    return is_small and any(x.numel() for x in results)


def as_call(info: Any, sample: Any) -> tuple[Any, list[torch.Tensor]]:
    """A function of all the sample's tensors, and those."""
    given = sample.input, sample.args, sample.kwargs

    def function(*inputs: torch.Tensor) -> Any:
        first, args, kwargs = tensors.map_tensors(given, lambda place, _: inputs[place])
        return info.op(first, *args, **kwargs)

    return function, [x.detach().contiguous() for x in tensors.tensors_in(given)]


def verdict_on(info: Any, sample: Any, options: dict) -> tuple[str, str]:
    function, inputs = as_call(info, sample)
    try:
        report = wb.check(function, *inputs, **options)
    except wb.WorkbenchError as error:
        return "crashed", first_line(error)
    if report.ok:
        return "right", ""
    outcome = [*report.failures, *report.refusals, *report.outcomes][0]
    verdict = {"not expressible": "refused", "wrong": "wrong"}.get(outcome.verdict, "crashed")
    detail = f"{outcome.target}: {sample.summary()}\n{outcome.detail}"
    return "wrong" if UNCHECKED in detail else verdict, detail


def verdicts_on(options: argparse.Namespace, number: int, part: int) -> dict[str, tuple[str, str]]:
    info, found = op_infos()[number], {}
    config = {"targets": options.target, "runner": options.runner, "timeout": 60}
    config["decompose"] = not options.no_decompose
    samples = samples_of(info, getattr(torch, options.dtype), options.samples)[part::PARTS]
    for shapes in options.shapes.split(",") if samples else ():
        dynamic = {"dynamic": shapes == "dynamic"}
        found[shapes] = worst(verdict_on(info, sample, config | dynamic) for sample in samples)
    return found


def worst(verdicts: Iterable[tuple[str, str]]) -> tuple[str, str]:
    return min(verdicts, key=lambda pair: VERDICTS.index(pair[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--samples", type=int, default=2, help="of each op; 0 for all")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--target", default="linalg", help="or several, with commas")
    parser.add_argument("--runner", default="jit", help="likewise")
    parser.add_argument("--shapes", default="static,dynamic")
    parser.add_argument("--no-decompose", action="store_true")
    parser.add_argument("--json", type=Path, help="a file for each verdict and its reason")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    names = {
        number: name
        for number, name in enumerate(map(name_of, op_infos()))
        if not LEFT_OUT.match(name) and any(fnmatch.fnmatch(name, p) for p in options.patterns)
    }
    check.warm_up()
    with contextlib.closing(pool.Pool(options, check.default_jobs())) as forks:
        tasks = list(itertools.product(names, range(PARTS)))
        results = forks.map(verdicts_on, tasks, "ops", 7200)
    found: dict[str, dict] = {name: {} for name in names.values()}
    for (number, _), result in zip(tasks, results, strict=True):
        if not isinstance(result, dict):
            result = dict.fromkeys(options.shapes.split(","), ("crashed", str(result)))
        so_far = found[names[number]]
        so_far |= {shapes: worst([so_far.get(shapes, new), new]) for shapes, new in result.items()}
    if options.json:
        options.json.write_text(json.dumps(found, indent=1))
    for shapes in options.shapes.split(","):
        verdicts = {name: result[shapes][0] for name, result in found.items() if shapes in result}
        print(f"{shapes}: {dict(Counter(verdicts.values()))} of {len(verdicts)}")
        for verdict in VERDICTS[:-1]:
            print(f"  {verdict}: {' '.join(name for name, v in verdicts.items() if v == verdict)}")


if __name__ == "__main__":
    main()
