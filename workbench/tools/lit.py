"""Lit tests: the input IR, and CHECK lines for what it lowers to."""

import itertools
import re
import shlex
from collections.abc import Iterator, Sequence

from workbench.core.external import ExternalLowering, Opt, compiler_for
from workbench.errors import WorkbenchError
from workbench.support.drawing.diff import DEFINITION, VALUE
from workbench.support.process import jobs

_NAME = "[^ ,:]+"  # their usual `.*` would run on into a later value on the line
_LABEL = re.compile(r'(func\.func (?:\w+ )?@(?:"(?:[^"\\]|\\.)*"|[^(]*)\()')
_OP = re.compile(r'= (?:torch\.operator ")?((?:torch\.(?!constant|prim\.ListC))[\w.]+)')
# The last character of what lit or FileCheck would take for a directive, as `RUN:` or `END.`.
_DIRECTIVE_END = re.compile(r"(?<=[A-Z]{3}|-\d\d|T-\d|AL\}):|(?<=END)\.")
_FOR_A_PATTERN = """\
// RUN: torch-mlir-opt <%s -torch-decompose-complex-ops -split-input-file | FileCheck %s
// The checks are of the prototype. Delete the next line once the pattern is written.
// XFAIL: *

"""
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


def from_prototype(given: Sequence[str], decomposed: Sequence[str]) -> str:
    """For a pattern that is yet to be written, so it checks only the ops and their order."""
    parts = []
    for before, after in zip(given, decomposed, strict=True):
        checks = []
        for old, new in zip(_FUNCTION.findall(before), _FUNCTION.findall(after), strict=True):
            checks += [f"CHECK-LABEL: {_literal(_LABEL.split(old)[1])}", *op_checks(old, new)]
        parts.append("\n".join([*(f"// {check}" for check in checks), _as_input(before)]))
    return _FOR_A_PATTERN + "\n// -----\n\n".join(parts)


def op_checks(given: str, decomposed: str) -> list[str]:
    """The ops of `decomposed` must come in order, and those that it lacks must be gone."""
    kept = _OP.findall(decomposed)
    gone = [
        f'CHECK-NOT: {op}{{{{[ "]}}}}' for op in dict.fromkeys(_OP.findall(given)) if op not in kept
    ]
    return [*gone, *(f"CHECK: {op}" for op in kept), *gone, "CHECK: return"]


def _with_checks(given: str, output: str) -> str:
    checks = []
    for function in _FUNCTION.findall(output):
        _, label, rest = _LABEL.split(function.rstrip(), maxsplit=1)
        signature, *body = _patterns(rest.split("\n"))
        arguments = re.split(r"(?<=,) (?=%\[\[)", signature)
        checks += [
            f"// CHECK-LABEL:   {_literal(label)}",
            *(f"// CHECK-SAME:        {a}" for a in arguments),
        ]
        checks += [f"// CHECK:       {line.rstrip()}" for line in body if line.strip()]
    return "\n".join([*checks, _as_input(given)])


def _as_input(module: str) -> str:
    """lit and FileCheck look for their directives everywhere, even inside strings."""
    bare = re.sub(r"\Amodule {\n(.*?)^}\n", _dedented, module, flags=re.MULTILINE | re.DOTALL)
    return _DIRECTIVE_END.sub(lambda match: f"\\{ord(match[0]):X}", bare.strip()) + "\n"


def _dedented(match: re.Match) -> str:
    return re.sub(r"^  ", "", match[1], flags=re.MULTILINE)


def _patterns(lines: Sequence[str]) -> Iterator[str]:
    """Each line, with a variable in the place of each value's name."""
    variables: dict[str, str] = {}
    numbers = itertools.count()
    for line in lines:
        pattern, position = "", 0
        for match in re.finditer(rf'"(?:[^"\\]|\\.)*"|({VALUE})', line):
            if not (name := match[1]):  # a string, in which % means nothing
                continue
            pattern += _literal(line[position : match.start()])
            position = match.end()
            if name not in variables or DEFINITION.match(line, position):
                variables[name] = f"{'ARG' if name.startswith('%arg') else 'VAL'}_{next(numbers)}"
                pattern += f"%[[{variables[name]}:{_NAME}]]"
            else:
                pattern += f"%[[{variables[name]}]]"
        yield pattern + _literal(line[position:])


def _literal(text: str) -> str:
    """FileCheck reads doubled brackets as its own."""
    escaped = re.sub(r"\[(?=\[)|\{(?=\{)", lambda match: f"{{{{\\{match[0]}}}}}", text)
    return _DIRECTIVE_END.sub(r"{{[\g<0>]}}", escaped)


def _for_lit(words: Sequence[str]) -> str:
    return shlex.join(words).replace("%", "%%").replace("\n", " ")
