"""Lit tests: the input IR, and CHECK lines for what it lowers to."""

import itertools
import re
import shlex
from collections.abc import Iterator, Sequence

from workbench.core.external import ExternalLowering, Opt, compiler_for
from workbench.errors import WorkbenchError
from workbench.support.process import jobs

_VALUE = r"%[\w$.-]+"
_DEFINITION = re.compile(rf"(: |(:\d+)?(, {_VALUE}(:\d+)?)* = )")  # what follows a new name
_NAME = "[^ ,:]+"  # their usual `.*` would run on into a later value on the line
_FUNCTION = re.compile(r"^  func\.func .*?(?=^  func\.func |^}|\Z)", re.MULTILINE | re.DOTALL)


def for_upstream(imported: str, target: str, opt: Opt) -> str:
    """As in torch-mlir's test/ folder. The checks are of what that very command writes."""
    lowering, parts = ExternalLowering(target, compiler_for(opt=opt or "torch-mlir-opt"), None), []
    for state in lowering.load(imported):
        lowering.prepare_report(state)
        assert lowering.invocation
        words = [*lowering.invocation.words, "-mlir-print-local-scope"]
        job = "external.command.output_of", lowering.external, words, lowering.invocation.given
        output = jobs.call(*job, stage="opt")
        parts.append(_with_checks(lowering.invocation.given, output))
    start = max((n for n, word in enumerate(words) if word.endswith("-opt")), default=0)
    tool = "iree-opt" if words[start].endswith("iree-opt") else "torch-mlir-opt"
    if not (flags := words[start + 1 :])[0].startswith("-"):
        raise WorkbenchError("a test for upstream can run only torch-mlir-opt: give that as --opt")
    run = f"// RUN: {tool} <%s {_for_lit(flags)} -split-input-file | FileCheck %s"
    return f"{run}\n\n" + "\n// -----\n\n".join(parts)


def _with_checks(given: str, output: str) -> str:
    checks = []
    for function in _FUNCTION.findall(output):
        label, _, rest = function.strip().partition("(")
        signature, *body = _patterns(rest.split("\n"))
        arguments = re.split(r"(?<=,) (?=%\[\[)", signature)
        checks += [
            f"// CHECK-LABEL:   {label}(",
            *(f"// CHECK-SAME:        {a}" for a in arguments),
        ]
        checks += [f"// CHECK:       {line.rstrip()}" for line in body if line.strip()]
    bare = re.sub(r"\Amodule {\n(.*?)^}\n", _dedented, given, flags=re.MULTILINE | re.DOTALL)
    return "\n".join([*checks, bare.strip(), ""])


def _dedented(match: re.Match) -> str:
    return re.sub(r"^  ", "", match[1], flags=re.MULTILINE)


def _patterns(lines: Sequence[str]) -> Iterator[str]:
    """Each line, with a variable in the place of each value's name."""
    variables: dict[str, str] = {}
    numbers = itertools.count()
    for line in lines:
        pattern, position = "", 0
        for match in re.finditer(rf'"(?:[^"\\]|\\.)*"|({_VALUE})', line):
            if not (name := match[1]):  # a string, in which % means nothing
                continue
            pattern += _literal(line[position : match.start()])
            position = match.end()
            if name not in variables or _DEFINITION.match(line, position):
                variables[name] = f"{'ARG' if name.startswith('%arg') else 'VAL'}_{next(numbers)}"
                pattern += f"%[[{variables[name]}:{_NAME}]]"
            else:
                pattern += f"%[[{variables[name]}]]"
        yield pattern + _literal(line[position:])


def _literal(text: str) -> str:
    """FileCheck reads doubled brackets as its own."""
    return re.sub(r"\[(?=\[)|\{(?=\{)", lambda match: f"{{{{\\{match[0]}}}}}", text)


def _for_lit(words: Sequence[str]) -> str:
    return shlex.join(words).replace("%", "%%").replace("\n", " ")
