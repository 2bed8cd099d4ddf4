"""The errors that the workbench raises, and how they point at the user's source."""

import linecache
import os
import re
import signal
import sys
import sysconfig
import textwrap
import traceback
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

# ipykernel compiles each cell under a made-up file name that means nothing to a reader.
_CELL_FILE = re.compile(r"ipykernel_\d+[/\\]\d+\.py$|^<ipython-input-")
_HOME = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")]
_NOT_OWN = (f"{_HOME}workbench{os.sep}", "<frozen ", *_LIBRARIES)
_LONGEST_QUOTE = 160

Lines = tuple[tuple[str, int], ...]  # each a file and a number


class Origin(NamedTuple):
    """What an MLIR location says: source lines, innermost first, and names.

    A name is an ONNX node, or an op whose decomposition produced the located op.
    """

    lines: Lines = ()
    names: tuple[str, ...] = ()

    def describe(self) -> str:
        parts = [f"in {name}" for name in self.names]
        for file, number in self.lines:
            place = f"{_cell(file)}, line " if _CELL_FILE.search(file) else f"{_shortened(file)}:"
            code = linecache.getline(file, number).strip()[:_LONGEST_QUOTE]
            parts.append(f"at {place}{number}: {code}" if code else f"at {place}{number}")
        return "\n".join(parts)


def notebook_shell() -> Any:
    """IPython's shell if this is a notebook's kernel, and else None."""
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


def _cell(file: str) -> str:
    """By the number in its margin, which Colab's IPython 7 does not tell."""
    compiler: Any = getattr(notebook_shell(), "compile", None)
    name = compiler.format_code_name(file) if hasattr(compiler, "format_code_name") else None
    return f"cell {name[1].removeprefix('In').strip()}" if name else "cell"


def _shortened(file: str) -> str:
    return file.removeprefix(_HOME) if file.startswith(f"{_HOME}workbench{os.sep}") else file


class Diagnostic(NamedTuple):
    """One thing that went wrong, and where."""

    message: str
    origin: Origin = Origin()

    def describe(self) -> str:
        return f"{self.message}\n{textwrap.indent(self.origin.describe(), '  ')}".rstrip()


class WorkbenchError(Exception):
    """Base of all that the workbench raises.

    `summary` is one line. `stage` names the step that failed, `findings` the ops and lines at
    fault, and `command` a shell command that repeats the failure on a saved file.
    """

    reporter: Callable[["WorkbenchError", Any], str] | None = None  # set where the IR is known

    def __init__(
        self,
        summary: str,
        findings: Iterable[Diagnostic] = (),
        *,
        stage: str | None = None,
        command: str | None = None,
    ) -> None:
        super().__init__(summary)
        self.summary = summary
        self.findings = list(findings)
        self.stage = stage
        self.command = command

    def __str__(self) -> str:
        return self._cause() + (f"\nTo repeat it:\n  {self.command}" if self.command else "")

    def _cause(self) -> str:
        parts = [f"[{self.stage}] {self.summary}" if self.stage else self.summary]
        parts += [textwrap.indent(finding.describe(), "  ") for finding in self.findings]
        return "\n".join(parts)

    def bug_report(self, path: str | os.PathLike | None = None) -> str:
        """Markdown with the IR, your code, the input and the command. `path` must be new."""
        if self.reporter is None:
            raise WorkbenchError("this error is not about any IR, so there is nothing to report")
        return self.reporter(self, path)

    def __reduce__(self) -> tuple:
        return type(self), self.args, vars(self) | {"reporter": None}

    def _render_traceback_(self) -> list[str]:
        """What IPython shows: the message, and then the user's own lines."""
        errors = [error for error in (self.__cause__, self) if error]
        places = [p for e in errors for p in reversed(traceback.extract_tb(e.__traceback__))]
        own = [(p.filename, p.lineno or 0) for p in places if not p.filename.startswith(_NOT_OWN)]
        lines = [self._message(), *Origin(tuple(dict.fromkeys(own))).describe().splitlines()]
        if self.reporter:
            lines.append("For a bug report: import sys; sys.last_value.bug_report()")
        return lines + (["For the command: sys.last_value.command"] if self.command else [])

    def _message(self) -> str:
        return f"{type(self).__name__}: {self._cause()}"


class Refusal(WorkbenchError):
    """A known limit: the target or runner cannot express this program."""


class LeftAsItWas(Refusal):
    """The user's command did not replace what a check is of."""


class NoLowering(WorkbenchError):
    """Some ops cannot be lowered to the target."""


class NoReference(WorkbenchError):
    """Neither eager torch nor ONNX Runtime can run the op, so it cannot be checked on its own."""


class InvalidIR(WorkbenchError):
    """The IR does not verify, or a decomposition's results do not have the op's types."""


class CheckFailed(WorkbenchError, AssertionError):
    """From `report.assert_ok()`. A notebook shows the report, and then only its headline."""

    report: Any = None
    _is_shown = False  # IPython asks for the traceback again, for its history

    def _message(self) -> str:
        if not (self.report is not None and notebook_shell()):
            return super()._message()
        if not self._is_shown:
            self._is_shown = True
            sys.modules["IPython.display"].display(self.report)
        return f"CheckFailed: {self.report.headline()}"


class InvalidArgument(WorkbenchError):
    """The program itself rejected its arguments, while it was traced or while it ran."""


class Crash(WorkbenchError):
    """A process of ours died, or was stopped for its time or memory."""

    output = ""  # the last that it printed

    @staticmethod
    def of_status(status: int) -> "Crash":
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Crash(f"crashed ({cause})")


class TimedOut(Crash):
    """A step or a call passed its time limit."""


class Stopped(KeyboardInterrupt):
    """An interrupt, with the `report` of what had been learnt by then."""

    def __init__(self, report: Any) -> None:
        super().__init__(report)
        self.report = report

    def _render_traceback_(self) -> list[str]:
        return [*str(self.report).splitlines(), "KeyboardInterrupt"]


class SubnormalWarning(RuntimeWarning):
    """An input holds numbers that the runner takes for zero."""


class RegionWarning(UserWarning):
    """A program's text has a kind of loop or branch that stock IREE may reject."""


class SourceWarning(UserWarning):
    """A source is not whole, or not all of it is read."""


def first_line(error: BaseException) -> str:
    """What a foreign exception says, without the pages of advice that torch appends."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


def answer(function: Callable, *args: Any) -> tuple[bool, Any]:
    """For another process: whether the call succeeded, and its result or a picklable error."""
    try:
        return True, function(*args)
    except Exception as error:
        is_ours = isinstance(error, WorkbenchError)
        return False, error if is_ours else WorkbenchError(first_line(error))
