"""The `workbench` command. Each handler imports what it needs, so that `--help` is instant."""

import os
import sys
from collections.abc import Sequence

from workbench import files
from workbench.cli.common import note, write_bug_report
from workbench.cli.parser import parser
from workbench.errors import WorkbenchError


def main(argv: Sequence[str] | None = None) -> int:
    options = parser().parse_args(argv)
    bug_report = getattr(options, "bug_report", None)
    try:
        if bug_report:
            files.require_new(bug_report)
        status = options.handler(options) or 0
        sys.stdout.flush()
    except WorkbenchError as error:
        note(f"error: {error}")
        if bug_report and error.reporter:
            write_bug_report(error, bug_report)
        return options.on_error
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
