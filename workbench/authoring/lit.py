"""Lit tests: the input IR, and CHECK lines for what it lowers to."""

import itertools
import re
import shlex
from collections.abc import Iterator, Sequence

from workbench.compiler.port import Opt, PortLowering, port_of
from workbench.errors import WorkbenchError
from workbench.process import jobs

_VALUE = r"%[\w$.-]+"
_DEFINITION = re.compile(rf"(: |(:\d+)?(, {_VALUE}(:\d+)?)* = )")  # what follows a new name
_CAPTURE = "[-a-zA-Z0-9_$.]+"
_NAME = "[^ ,:]+"  # their usual `.*` would run on into a later value on the line
_FUNCTION = re.compile(r"^  func\.func .*?(?=^  func\.func |^}|\Z)", re.MULTILINE | re.DOTALL)


def for_workbench(input_ir: str, output_ir: str, words: Sequence[str], load: Sequence[str]) -> str:
    """Every line is held, to its end. `load` has paths from the test's own folder."""
    command = [_for_lit(words), *(f"--load=%S/{_for_lit([path])}" for path in load)]
    lines = [line.strip() for line in output_ir.split("\n")]
    is_checked = [bool(line) and not line.startswith("//") for line in lines]
    checks = [
        f"// {'CHECK-NEXT' if n and is_checked[n - 1] else 'CHECK'}: {pattern}{{{{ *$}}}}"
        for n, pattern in enumerate(_patterns(lines, _CAPTURE))
        if is_checked[n]
    ]
    run = f"// RUN: workbench emit %s {' '.join(command)} | filecheck %s"
    return "\n".join([run, "", *checks, "", input_ir.strip(), ""])


def for_upstream(imported: str, target: str, opt: Opt) -> str:
    """As in torch-mlir's test/ folder. The checks are of what that very command writes."""
    port = port_of(opt or "torch-mlir-opt")
    assert port
    lowering, parts = PortLowering(target, port, None), []
    for draft in lowering.load(imported):
        lowering.prepare_report(draft)
        assert lowering.invocation
        words = [*lowering.invocation.words, "-mlir-print-local-scope"]
        job = "port.command.output_of", port, words, lowering.invocation.given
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
        signature, *body = _patterns(rest.split("\n"), _NAME)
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


def _patterns(lines: Sequence[str], capture: str) -> Iterator[str]:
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
                pattern += f"%[[{variables[name]}:{capture}]]"
            else:
                pattern += f"%[[{variables[name]}]]"
        yield pattern + _literal(line[position:], is_last=capture == _CAPTURE)


def _literal(text: str, is_last: bool = False) -> str:
    """FileCheck reads doubled brackets as its own, and a last brace would join one of ours."""
    doubled = r"\[(?=\[)|\{(?=\{|$)" if is_last else r"\[(?=\[)|\{(?=\{)"
    return re.sub(doubled, lambda match: f"{{{{\\{match[0]}}}}}", text)


def _for_lit(words: Sequence[str]) -> str:
    return shlex.join(words).replace("%", "%%").replace("\n", " ")
