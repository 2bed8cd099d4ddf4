"""Running the user's command, and saying why it failed. It lives and dies with the worker."""

import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from workbench.errors import Crash, Diagnostic, NoLowering, WorkbenchError
from workbench.support.common.records import ExternalOpt, Step
from workbench.worker import steps

STAGE = "opt"
_MOST_OUTPUT, _GROWTH = 2**27, 4  # bytes, and as many more for each byte of input
_MOST_ERRORS, _MOST_LINES, _LONGEST_LINE = 2**20, 8, 300

_DIAGNOSTIC = re.compile(r"^(?:\S.*?: )?error: (.*)$", re.MULTILINE)
_NO_PATTERN = re.compile(r"failed to legalize|marked illegal|unregistered op|op '.*' is unknown")
_LAST_WORDS = re.compile(r"assert|UNREACHABLE|LLVM ERROR|what\(\):|ERROR: \w+Sanitizer", re.I)
_CRASHES = {
    signal.Signals[f"SIG{n}"] for n in ("ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "SEGV")
}
_STACK = "Stack dump"
_FRAME = re.compile(r"\s*#?\d+ .*0x[0-9a-f]+")
# In a frame: its address, its function's parameters, and folders.
_NOISE = re.compile(r" 0x[0-9a-f]+|(?<=\w)\(.*\)( const)?|(?<=[ (])/\S*/")
_HANDLER = re.compile(r"PrintStackTrace|SignalHandler|\blibc[.-]|libpthread|libsystem_|__assert")


class Done(NamedTuple):
    status: int
    output: str
    errors: str


def run(external: ExternalOpt, words: Sequence[str], given: str) -> Done:
    data = given.encode()
    most = _MOST_OUTPUT + _GROWTH * len(data)
    steps.announce(Step(STAGE, words, reads_stdin=True), data)
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as log:
        source.write(data)
        source.seek(0)
        streams: dict = {"stdin": source, "stdout": subprocess.PIPE, "stderr": log}
        try:
            process = subprocess.Popen(
                words, cwd=external.folder, env=dict(external.environment), **streams
            )
        except OSError as error:
            remedy = "wait for its build to end, or give a script its #! line"
            raise WorkbenchError(
                f"{external.name} cannot be run ({error.strerror}): {remedy}"
            ) from None
        with process:
            output = process.stdout.read(most + 1)  # type: ignore[union-attr]
            if len(output) > most:
                process.kill()
                raise WorkbenchError(
                    f"{external.name} was stopped, since it wrote over {most >> 20} MiB"
                )
        log.seek(max(0, log.seek(0, 2) - _MOST_ERRORS))
        texts = (part.decode(errors="replace") for part in (output, log.read()))
        return Done(process.returncode, *texts)


def output_of(external: ExternalOpt, words: Sequence[str], given: str) -> str:
    status, output, errors = run(external, words, given)
    has_complained = _DIAGNOSTIC.search(errors) or _STACK in errors
    if not status and (output.strip() or not has_complained):  # a script's pipe loses the status
        return output
    lines = [line[: 10 * _LONGEST_LINE] for line in errors.splitlines() if line.strip()]
    if number := _signal_of(status):
        raise Crash(f"{external.name} {Crash.of_status(-number).summary}", _of_crash(lines))
    if _STACK in errors:
        raise Crash(f"{external.name} crashed", _of_crash(lines))
    messages = list(dict.fromkeys(_DIAGNOSTIC.findall(errors)))[:_MOST_LINES]
    findings = [Diagnostic(message[:_LONGEST_LINE]) for message in messages]
    if messages and (external.is_build or _NO_PATTERN.search(errors)):
        raise NoLowering(f"{external.name} does not lower it", findings)
    summary = f"{external.name} failed" + (f" (exit status {status})" if status else "")
    raise WorkbenchError(summary, findings or map(Diagnostic, lines[-_MOST_LINES:]))


def _signal_of(status: int) -> int | None:
    """A shell passes its child's signal on as 128 + n, and a wrapper in Python as 256 - n.

    Only a crash counts there, since 255 is a usual status of failure.
    """
    passed_on = (n for n in (status - 128, 256 - status) if n in _CRASHES)
    return -status if status < 0 else next(passed_on, None)


def _of_crash(lines: list[str]) -> list[Diagnostic]:
    frames = list(filter(_FRAME.match, lines))
    others = [line for line in lines if not _FRAME.match(line)]
    said = list(filter(_LAST_WORDS.search, others))[:2] or ([] if frames else others[-3:])
    handled = max(
        (n + 1 for n, f in enumerate(frames[:_MOST_LINES]) if _HANDLER.search(f)), default=0
    )
    top = frames[handled:][:_MOST_LINES] or frames[:_MOST_LINES]
    stack = (
        ["\n  ".join(["the top of its stack:", *(_NOISE.sub("", f).strip()[:160] for f in top)])]
        if top
        else []
    )
    return list(map(Diagnostic, said + stack))
