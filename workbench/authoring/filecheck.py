"""A lit test: the input IR, and CHECK lines for what it lowers to."""

import itertools
import re

_VALUE = r"%[\w$.-]+"
_DEFINITION = re.compile(rf"(: |(:\d+)?(, {_VALUE}(:\d+)?)* = )")  # what follows a new name
_CAPTURE = "[-a-zA-Z0-9_$.]+"


def lit_test(input_ir: str, output_ir: str, command: str) -> str:
    checks, numbers = [], itertools.count()
    variables: dict[str, str] = {}
    directive = "CHECK"
    for line in map(str.strip, output_ir.split("\n")):
        if not line or line.startswith("//"):
            directive = "CHECK"
            continue
        pattern, position = "", 0
        for match in re.finditer(rf'"(?:[^"\\]|\\.)*"|({_VALUE})', line):
            if not (name := match[1]):  # a string, in which % means nothing
                continue
            pattern += _literal(line[position : match.start()])
            position = match.end()
            if name not in variables or _DEFINITION.match(line, position):
                variables[name] = f"{'ARG' if name.startswith('%arg') else 'VAL'}_{next(numbers)}"
                pattern += f"%[[{variables[name]}:{_CAPTURE}]]"
            else:
                pattern += f"%[[{variables[name]}]]"
        checks.append(f"// {directive}: {pattern}{_literal(line[position:])}{{{{$}}}}")
        directive = "CHECK-NEXT"
    return "\n".join([f"// RUN: {command} | filecheck %s", "", *checks, "", input_ir.strip(), ""])


def _literal(text: str) -> str:
    """FileCheck reads doubled brackets as its own, and a last brace would join our `{{$}}`."""
    return re.sub(r"\[(?=\[)|\{(?=\{|$)", lambda match: f"{{{{\\{match[0]}}}}}", text)
