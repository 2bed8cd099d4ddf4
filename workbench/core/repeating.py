"""What an emit must leave for a bug report: its IR, the code, and the command that repeats it."""

import contextlib
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from workbench.core import registry
from workbench.core.external import ExternalLowering
from workbench.core.lowering import Lowering
from workbench.core.tracing.source import is_torch
from workbench.errors import WorkbenchError
from workbench.support import as_code, schemas, tensors
from workbench.support.as_code import as_python
from workbench.support.bug_report import BugReport, quoted
from workbench.support.common.records import Compiler
from workbench.support.process import jobs
from workbench.support.sources.load import reading

_WHOLE = 2**20  # bytes of a module whose constants are all written out
_LEFT_OUT = "// Large constants are left out, so attach the model too.\n"


@dataclass(frozen=True)
class Emission:
    """A source on its way through a lowering."""

    lowering: Lowering
    source: Any
    examples: tuple = ()
    dynamic: Any = False
    is_users: bool = True  # and not just our own call of an op, which a report need not quote

    @contextlib.contextmanager
    def reporting(self, runner: str = "", inputs: tuple = (), function: Any = None) -> Iterator:
        """Gives an error its `bug_report`."""

        def reporter(error: WorkbenchError, path: Any) -> str:
            repro = self.repro(runner, tuple(tensors.as_tensors(inputs)), function)
            title = f"{quoted(error.summary)} at the stage `{error.stage or 'load'}`"
            return repro.markdown(title, str(error), path)

        try:
            yield
        except WorkbenchError as error:
            error.reporter = reporter
            raise

    def repro(
        self, runner: str, inputs: tuple, function: str | None = None, decomposed: bool = False
    ) -> BugReport:
        """With `decomposed`, the IR has the decompositions in it, if it came that far."""
        lowering, plan = self.lowering, self.lowering.plan
        is_spliced = decomposed and "decomposed" in lowering.stages and not lowering.pasted
        code = lowering.stages.get("decomposed" if is_spliced else "imported")
        file, ir = "repro.mlir", lowering.pasted or (_printed(code) if code else "")
        if ir and any(data is not None for data in lowering.weights.values()):
            ir = ir if ir.startswith(_LEFT_OUT) else _LEFT_OUT + ir
        if not ir and is_torch(self.source):
            options = f"target={plan.target.name!r}, dynamic={self.dynamic!r}"
            return self._script(f"workbench.emit(function, *inputs, {options})")
        if not ir:
            file, ir = "repro.onnxtxt", _model_text(self.source)
        words = ["workbench", "run" if runner else "emit", file, "--target", plan.target.name]
        words += ["--runner", runner] if runner else []
        words += ["--function", function] if function else []
        words += _options(plan.compiler)
        words += ["--timeout", f"{lowering.timeout}"] if lowering.timeout and not decomposed else []
        words += ["--load", "repro.py"] if self._decompositions() and not is_spliced else []
        if count := len(tensors.leaves(inputs)):
            words += ["--input", *(f"input{n}.npy" for n in range(count))]
        commands = [shlex.join(words)]
        if isinstance(lowering, ExternalLowering) and (call := lowering.invocation):
            ir = call.given if len(call.given) <= _WHOLE else ir
            commands.insert(0, f"{shlex.join(call.words)} < {file}")
        return BugReport(ir, self._code({}), inputs, "\n".join(commands), file)

    def in_eager_mode(self, op: Any, reference: Any, bounds: dict[str, float | None]) -> BugReport:
        options = [f"targets={[self.lowering.plan.target.name]}"]
        options += [f"{name}={value}" for name, value in bounds.items() if value is not None]
        named = {"reference": reference} if reference else {}
        options += [f"{name}={name}" for name in named]
        call = (
            f"workbench.check({as_python(op) if op else 'function'}, *inputs, {', '.join(options)})"
        )
        return self._script(f"{call}.assert_ok()", **named)

    def _script(self, call: str, **named: Any) -> BugReport:
        code = self._code(named) or as_code.script({})
        inputs = f"inputs = {as_python(self.examples)}"
        return BugReport(code=f"{code}\n\n{inputs}\n{call}", inputs=self.examples)

    def _decompositions(self) -> dict[Any, registry.Function]:
        """The user's own that took part."""
        table = self.lowering.table.items()
        tried = self.lowering.choices.tried
        return {
            o: f for o, f in table if schemas.op_name(o) in tried and not registry.is_shipped(f)
        }

    def _code(self, named: dict[str, Any]) -> str:
        is_quoted = self.is_users and callable(self.source)
        named, registering = named | ({"function": self.source} if is_quoted else {}), []
        for op, function in self._decompositions().items():
            entry, _ = registry.registration(op)  # type: ignore[misc]
            rules = {"compare": entry.compare, "assume": entry.assume}
            options = [f", {key}={_named(rule, named)}" for key, rule in rules.items() if rule]
            decorator = f"workbench.decomposition({as_python(op)}{''.join(options)})"
            registering.append(f"{decorator}({_named(function, named)})")
        return "\n\n".join([as_code.script(named), *registering]) if named else ""


def _options(compiler: Compiler) -> list[str]:
    if compiler.opt:
        return ["--opt", shlex.join(compiler.opt.words)]
    if not compiler.is_ours:
        return ["--no-decompose"]
    kept = [f"--keep={name}" for name in sorted(compiler.keep)]
    return ["--no-repairs"] * (not compiler.workarounds) + kept


def _named(function: Any, named: dict[str, Any]) -> str:
    name = getattr(function, "__name__", "")
    name = name if name.isidentifier() and name not in named else f"function_{len(named)}"
    named[name] = function
    return name


def _printed(code: bytes) -> str:
    is_large = len(code) > _WHOLE
    options = {"large_resource_limit": 10_000, "large_elements_limit": 10_000} if is_large else {}
    note = _LEFT_OUT if is_large else ""
    return note + jobs.call("ir.printing.to_text", code, options, stage="printing")


def _model_text(source: Any) -> str:
    """Of a source that did not load, and is not text."""
    with contextlib.suppress(WorkbenchError):
        job, data, *_ = reading(source)
        if job.startswith("onnx") and len(data) <= _WHOLE:
            import onnx

            return as_code.as_text(onnx.load_from_string(data))
    raise WorkbenchError("the source cannot be written out, so there is no report: attach the file")
