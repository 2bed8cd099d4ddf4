"""`wb.bench`: compiled code beside eager torch, ONNX Runtime and upstream's lowering."""

import contextlib
import functools
import io
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from workbench.checking.cases import vary
from workbench.checking.oracle import references, under_test
from workbench.checking.oracle.compare import brief
from workbench.checking.oracle.oracle import Expectation, Oracle
from workbench.checking.oracle.outcome import Configuration
from workbench.checking.oracle.programs import Programs
from workbench.checking.search import samples_of
from workbench.core.calling import Keywords, by_position
from workbench.core.external import Opt, compiler_for
from workbench.errors import TimedOut, WorkbenchError, first_line
from workbench.support import progress, tensors
from workbench.support.common.records import OWN, STOCK
from workbench.support.common.targets import LINALG, RUNNERS, checked_runners
from workbench.support.process import jobs
from workbench.support.process.pool import in_a_fork
from workbench.support.sources.load import onnx_model
from workbench.support.tensors import as_tensors, map_tensors, tensors_in
from workbench.tools.bench.benchmark import EAGER, ONNX_RUNTIME, Benchmark, Timing

DEFAULT_SIZES = (2**12, 2**16, 2**20)
DEFAULT_SECONDS = 20.0
_BURST_SECONDS, _LONGEST_BURST = 0.03, 20
_SLOW_SECONDS = 1.0  # a peer that takes longer is timed in three rounds only

Peer = Callable[[int], tuple[Any, list[float]]]  # from a number of calls to a result and times


def bench(
    subject: Any,
    *inputs: Any,
    workload: Callable[[int], Sequence] | None = None,
    sizes: Iterable[int] | None = None,
    runner: str | Iterable[str] | None = None,
    dynamic: Any = False,
    threads: int | None = None,
    rounds: int = 7,
    upstream: bool = True,
    reference: Callable | None = None,
    timeout: float = DEFAULT_SECONDS,
    opt: Opt = None,
    kwargs: Keywords = None,
) -> Benchmark:
    """Time any subject of `check` on linalg, with `inputs` or with `workload(size)` for `sizes`.

    With neither, an op uses its own workload, or else its first case scaled up. Each peer's result
    is compared first. Then the peers take turns for `rounds` rounds. `timeout` limits each step.
    With `opt`, as in `check`, your own build is one of the peers. `kwargs` are as in `emit`.
    """
    subject, inputs, dynamic = by_position(subject, inputs, kwargs, dynamic)
    compilers = [OWN, *([compiler_for(opt=opt)] if opt else []), *[STOCK] * upstream]
    given = subject, reference, [LINALG.name], timeout
    lowered = [under_test.find(*given, each, bool(inputs or workload)) for each in compilers]
    if LINALG.name not in (found := lowered[0]).tables:
        raise WorkbenchError("this decomposition is not registered for linalg")
    threads = min(2, os.cpu_count() or 1) if threads is None else threads
    if inputs and (sizes is not None or workload):
        raise WorkbenchError("inputs have their own size: pass either them, or sizes and workload")
    sizes = list(DEFAULT_SIZES if sizes is None else sizes)
    if not sizes or not all(isinstance(n, int) and n > 0 for n in [threads, rounds, *sizes]):
        raise WorkbenchError("threads, rounds and each size must be whole numbers of 1 or more")
    installed = [name for name, each in RUNNERS.items() if each.is_installed()]
    runners = checked_runners(installed if runner is None else runner)
    timings: list[Timing] = []
    oracle = Oracle(found, [], timeout)
    with contextlib.ExitStack() as afterwards, torch.random.fork_rng(devices=[]):
        afterwards.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        for size, case in _cases(oracle, inputs, workload, sorted({*sizes})):
            if words := (expectation := oracle.expect(case)).rejection:
                raise WorkbenchError(f"the reference rejects these inputs ({words})")
            builders = _peers(oracle, lowered, case, runners, dynamic, threads)
            given_up = {t.peer for t in timings if t.status == "timed out"}
            timings += _race(expectation, size, case, builders, given_up, rounds)
    return Benchmark(found.name, timings, threads, bool(dynamic))


def _cases(
    oracle: Oracle, inputs: tuple, workload: Any, sizes: list
) -> Iterator[tuple[int, tuple]]:
    tested: Any = oracle.tested
    inputs = tested.by_position(inputs, None)
    workload = workload or (tested.entry.workload if tested.is_op else None)
    if workload and not inputs:
        yield from ((size, tested.checked(workload(size))) for size in sizes)
        return
    if inputs or not tested.is_op:
        case = tested.checked(inputs) if inputs else tested.own_cases(1, 0)[0]
        yield max((x.numel() for x in tensors_in(case)), default=0), case
        return
    cases = tested.own_cases(12, 0) or samples_of(tested)
    for size in sizes:
        stretched = filter(None, (_stretched(case, size) for case in cases))
        if (found := next(filter(oracle.has_values, stretched), None)) is None:
            raise WorkbenchError(f"no case of {tested.name} stretches: pass inputs, or workload=")
        yield size, found


def _stretched(case: tuple, size: int) -> tuple | None:
    given = tensors_in(case)
    if not given or given[0].numel() < 2:
        return None
    old = max(given[0].shape)
    new = max(size * old // given[0].numel(), 1)
    if any(x.shape.count(old) > 1 for x in given):
        return None
    return vary.resized(case, lambda place, dim, n: new if n == old else n)


def _peers(
    oracle: Oracle, lowered: list, case: tuple, runners: list[str], dynamic: Any, threads: int
) -> dict[str, Callable[[], Peer]]:
    """`lowered` has what is under test once for each compiler."""
    tested, timeout = oracle.tested, jobs.time_limit(oracle.timeout)
    arguments, model = tensors_in(case), onnx_model(tested.source(case, dynamic)[0])

    def compiled(runner: str, whose: under_test.UnderTest) -> Peer:
        programs = Programs(whose, timeout)
        target = programs.target_written([case]) or LINALG.name
        program = programs.emit(Configuration(target, runner, dynamic, whose.compiler), case)
        run = program.compile(runner, optimize=True, threads=threads)
        return lambda count: run.timed(arguments, count)

    own = map_tensors(case, lambda _, x: x.clone())  # which the function may update
    checked = None if model else references.call(tested.reference, case)

    def eager(count: int) -> tuple[Any, list[float]]:
        seconds, function = [], getattr(tested.reference, "for_timing", tested.reference)
        with torch.no_grad():
            for _ in range(count):
                start = time.perf_counter()
                function(*own)
                seconds.append(time.perf_counter() - start)
        return checked, seconds

    def in_onnx_runtime() -> Peer:
        # In a fork, since the exporter writes to standard output from C++.
        export = functools.partial(_exported, tested.reference, case)
        serialized = model.SerializeToString() if model else in_a_fork(export, "exporting", timeout)
        job = "onnx.runtime.run", serialized, [*map(tensors.to_numpy, arguments)], timeout, threads
        return lambda count: jobs.call(*job, count, stage=ONNX_RUNTIME, timeout=timeout)

    peers: dict[str, Callable[[], Peer]] = {} if model else {EAGER: lambda: eager}
    peers[ONNX_RUNTIME] = in_onnx_runtime
    for whose in lowered:
        peers |= {
            f"{whose.compiler.name}, {r}": functools.partial(compiled, r, whose) for r in runners
        }
    return peers


def _exported(function: Callable, case: tuple) -> bytes:
    class Model(torch.nn.Module):
        def forward(self, *given: torch.Tensor) -> Any:
            return tuple(tensors.leaves(function(*map_tensors(case, lambda i, _: given[i]))))

    file = io.BytesIO()
    torch.onnx.export(Model(), tuple(tensors_in(case)), file, dynamo=False)  # type: ignore[arg-type]
    return file.getvalue()


def _race(
    expectation: Expectation, size: int, case: tuple, builders: dict, given_up: set, rounds: int
) -> list[Timing]:
    timings = {name: Timing(name, size, brief(case)) for name in builders}
    running: dict[str, tuple[Peer, float]] = {}
    with progress.counted(f"timing at size {size}", len(builders) + rounds) as advance:
        for name, build in builders.items():
            if name in given_up:
                timings[name].fail("timed out", "at a smaller size")
                continue
            with _noting_failure(timings[name]):
                result, (first,) = (peer := build())(1)
                if detail := expectation.difference(as_tensors(result)):
                    timings[name].fail("wrong", detail)
                else:
                    running[name] = (peer, first)
            advance()
        for number in range(rounds):
            for name, (peer, first) in running.items():
                if timings[name].status == "ok" and (first < _SLOW_SECONDS or number < 3):
                    with _noting_failure(timings[name]):
                        _burst(timings[name], peer, first)
            advance()
    return list(timings.values())


def _burst(timing: Timing, peer: Peer, estimate: float) -> None:
    """A turn's first call finds the caches cold, and the last peer's threads still spinning."""
    count = max(1, min(int(_BURST_SECONDS / (timing.median or estimate or 1)), _LONGEST_BURST))
    warming = 1 if estimate < _SLOW_SECONDS else 0
    start = time.perf_counter()
    _, seconds = peer(warming + count)
    timing.transfers.append(time.perf_counter() - start - sum(seconds))
    timing.seconds += seconds[warming:]


@contextlib.contextmanager
def _noting_failure(timing: Timing) -> Iterator[None]:
    try:
        yield
    except WorkbenchError as error:
        cause = error.findings[0].message if error.findings else error.summary
        timing.fail("timed out" if isinstance(error, TimedOut) else "failed", cause)
    except Exception as error:
        timing.fail("failed", first_line(error))
