"""The worker's main loop."""

import pickle
import resource
import socket
import subprocess
import sys
from collections.abc import Callable

from workbench.errors import WorkbenchError, first_line


def main() -> None:
    # A pass that hangs holds the GIL, so no thread of ours could notice the parent's death. This
    # shell can: its input, our own, ends with the parent, and it then kills the process group.
    subprocess.Popen(["/bin/sh", "-c", "read _; kill -KILL 0"])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    channel = socket.socket(fileno=int(sys.argv[1])).makefile("rwb")
    while True:
        request = pickle.load(channel)
        channel.write(b"!")  # from here on, a death is the job's doing
        channel.flush()
        pickle.dump(_answer(*request), channel, protocol=5)
        del request  # it may hold a model's weights
        channel.flush()


def _answer(job: Callable[..., object], args: tuple) -> tuple[bool, object]:
    try:
        return True, job(*args)
    except WorkbenchError as error:
        return False, error
    except Exception as error:
        return False, WorkbenchError(first_line(error))


if __name__ == "__main__":
    main()
