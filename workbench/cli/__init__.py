"""The `workbench` command. Each handler imports what it needs, so that `--help` is instant."""

import gc
import os
import sys
import warnings
from collections.abc import Sequence

from workbench.cli import compiling
from workbench.cli.common import note, write_bug_report
from workbench.cli.parser import parser
from workbench.errors import Stopped, WorkbenchError
from workbench.support import files
from workbench.support.process import GC_THRESHOLD


def run() -> int:
    """`main`, as the whole of a process."""
    gc.set_threshold(GC_THRESHOLD)
    status = main()
    gc.freeze()  # else Python takes a second to collect torch's objects as it exits
    return status


def main(argv: Sequence[str] | None = None) -> int:
    options, flags = (commands := parser()).parse_known_args(argv)
    if not all(options.handler is compiling.compile and f.startswith("-") for f in flags):
        commands.error(f"unrecognized arguments: {' '.join(flags)}")
    options.flags = flags
    bug_report = getattr(options, "bug_report", None)
    try:
        if bug_report:
            files.require_new(bug_report)
        with warnings.catch_warnings():
            warnings.showwarning = lambda words, *_, **__: note(f"note: {words}")
            status = options.handler(options) or 0
        sys.stdout.flush()
    except WorkbenchError as error:
        note(f"error: {error}")
        if bug_report and error.reporter:
            write_bug_report(error, bug_report)
        return options.on_error
    except KeyboardInterrupt as interrupt:
        if isinstance(interrupt, Stopped):
            print(interrupt.report.to_json() if getattr(options, "json", 0) else interrupt.report)
        return 130
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would complain again at exit
        if isinstance(error, BrokenPipeError):  # as after `| head`
            return 141
        note(f"error: {error}")
        return options.on_error
    return status
