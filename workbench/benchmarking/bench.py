"""`wb.bench`: compiled code beside eager torch, ONNX Runtime and upstream's lowering."""

import contextlib
import functools
import io
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from workbench import progress, tensors
from workbench.benchmarking.benchmark import EAGER, ONNX_RUNTIME, Benchmark, Timing
from workbench.checking.cases import vary
from workbench.checking.judging import subjects
from workbench.checking.judging.compare import brief
from workbench.checking.judging.judge import Judge
from workbench.checking.judging.outcome import OURS, Route
from workbench.checking.judging.programs import Programs
from workbench.checking.pool import in_a_fork
from workbench.checking.search import samples_of
from workbench.compiler.load import onnx_model
from workbench.compiler.port import Opt, port_of
from workbench.errors import TimedOut, WorkbenchError, first_line
from workbench.process import jobs
from workbench.targets import LINALG, RUNNERS, checked_runners
from workbench.tensors import as_tensors, map_tensors, tensors_in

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
    runners: str | Iterable[str] | None = None,
    dynamic: Any = False,
    threads: int | None = None,
    rounds: int = 7,
    upstream: bool = True,
    reference: Callable | None = None,
    timeout: float = DEFAULT_SECONDS,
    opt: Opt = None,
) -> Benchmark:
    """Time what `check` takes, from linalg, on `inputs` or on `workload(size)` for each of `sizes`.

    With neither, an op uses its own workload, or else its first case, stretched. Each peer's result
    is compared first. Then the peers take turns for `rounds` rounds. `timeout` limits each step.
    With `opt`, as in `check`, your own build is one of the peers.
    """
    find = functools.partial(subjects.find, subject, reference, [LINALG.name], timeout)
    found = find(has_inputs=bool(inputs or workload))
    if LINALG.name not in found.tables:
        raise WorkbenchError("this decomposition is not registered for linalg")
    lowered = [found, *([find(port=port)] if (port := port_of(opt)) else [])]
    lowered += [find(decompose=False)] if upstream and found.by == OURS else []
    threads = min(2, os.cpu_count() or 1) if threads is None else threads
    sizes = list(DEFAULT_SIZES if sizes is None else sizes)
    if not sizes or not all(isinstance(n, int) and n > 0 for n in [threads, rounds, *sizes]):
        raise WorkbenchError("threads, rounds and each size must be whole numbers of 1 or more")
    installed = [name for name, runner in RUNNERS.items() if runner.is_installed()]
    runners = checked_runners(installed if runners is None else runners)
    timings: list[Timing] = []
    judge = Judge(found, [], timeout)
    with contextlib.ExitStack() as afterwards, torch.random.fork_rng(devices=[]):
        afterwards.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        for size, case in _cases(judge, inputs, workload, sizes):
            builders = _peers(judge, lowered, case, runners, dynamic, threads)
            given_up = {t.peer for t in timings if t.status == "timed out"}
            timings += _race(judge, size, case, builders, given_up, rounds)
    return Benchmark(found.name, timings, threads, bool(dynamic))


def _cases(judge: Judge, inputs: tuple, workload: Any, sizes: list) -> Iterator[tuple[int, tuple]]:
    subject: Any = judge.subject
    inputs = subject.by_position(inputs, None)
    workload = workload or (subject.entry.workload if subject.is_op else None)
    if workload and not inputs:
        yield from ((size, subject.checked(workload(size))) for size in sizes)
        return
    if inputs or not subject.is_op:
        case = subject.checked(inputs) if inputs else subject.own_cases(1, 0)[0]
        yield max((x.numel() for x in tensors_in(case)), default=0), case
        return
    cases = subject.own_cases(12, 0) or samples_of(subject)
    for size in sizes:
        stretched = filter(None, (_stretched(case, size) for case in cases))
        if (found := next(filter(judge.has_values, stretched), None)) is None:
            raise WorkbenchError(f"no case of {subject.name} stretches: pass inputs, or workload=")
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
    judge: Judge, lowered: list, case: tuple, runners: list[str], dynamic: Any, threads: int
) -> dict[str, Callable[[], Peer]]:
    """`lowered` has the subject once for each whose code lowers it."""
    subject, timeout = judge.subject, jobs.time_limit(judge.timeout)
    arguments, model = tensors_in(case), onnx_model(subject.source(case, dynamic)[0])

    def compiled(runner: str, whose: subjects.Subject) -> Peer:
        programs = Programs(whose, timeout)
        target = programs.target_written([case]) or LINALG.name
        program = programs.emit(Route(target, runner, dynamic, whose.by == OURS, by=whose.by), case)
        run = program.compile(runner, optimize=True, threads=threads)
        return lambda count: run.timed(arguments, count)

    def eager(count: int) -> tuple[Any, list[float]]:
        seconds = []
        with torch.no_grad():
            for _ in range(count):
                start = time.perf_counter()
                result = subject.reference(*case)
                seconds.append(time.perf_counter() - start)
        return result, seconds

    def in_onnx_runtime() -> Peer:
        # In a fork, since the exporter writes to standard output from C++.
        export = functools.partial(_exported, subject.reference, case)
        serialized = model.SerializeToString() if model else in_a_fork(export, "exporting", timeout)
        job = "onnx.runtime.run", serialized, [*map(tensors.to_numpy, arguments)], timeout, threads
        return lambda count: jobs.call(*job, count, stage=ONNX_RUNTIME, timeout=timeout)

    peers: dict[str, Callable[[], Peer]] = {} if model else {EAGER: lambda: eager}
    peers[ONNX_RUNTIME] = in_onnx_runtime
    for whose in lowered:
        peers |= {f"{whose.by}, {r}": functools.partial(compiled, r, whose) for r in runners}
    return peers


def _exported(function: Callable, case: tuple) -> bytes:
    class Model(torch.nn.Module):
        def forward(self, *given: torch.Tensor) -> Any:
            return tuple(tensors.leaves(function(*map_tensors(case, lambda i, _: given[i]))))

    file = io.BytesIO()
    torch.onnx.export(Model(), tuple(tensors_in(case)), file, dynamo=False)  # type: ignore[arg-type]
    return file.getvalue()


def _race(
    judge: Judge, size: int, case: tuple, builders: dict, given_up: set, rounds: int
) -> list[Timing]:
    expectation = judge.expect(case)
    if expectation.rejection:
        raise WorkbenchError(f"the reference rejects these inputs ({expectation.rejection})")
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
