"""The worker's main loop."""

import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable

from workbench.errors import WorkbenchError, first_line
from workbench.runtime import jit_runner  # noqa: F401 (loaded once, for every fork)
from workbench.runtime.channel import Channel


def main() -> None:
    # A pass that hangs holds the GIL, so no thread of ours could notice the parent's death. This
    # shell can: its input, our own, ends with the parent, and it then kills the process group.
    subprocess.Popen(["/bin/sh", "-c", "read _; kill -KILL 0"])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _, most = resource.getrlimit(resource.RLIMIT_DATA)  # a check may have lowered it for a moment
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    pipe, outgoing, incoming = map(int, sys.argv[1:])
    channel = Channel(pipe, outgoing, incoming, borrow=True)
    # A failed run-time check aborts. That is routine, so the next server is only a fork away.
    while server := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(server, 0)[1])
        channel.send(status)
        if status != -signal.SIGABRT:
            return
    while True:
        request = channel.receive()
        channel.send("accepted")  # from here on, a death is the job's doing
        channel.send(_answer(*request))
        del request  # it may hold a model's weights


def _answer(job: Callable[..., object], args: tuple) -> tuple[bool, object]:
    try:
        return True, job(*args)
    except WorkbenchError as error:
        return False, error
    except Exception as error:
        return False, WorkbenchError(first_line(error))


if __name__ == "__main__":
    main()
