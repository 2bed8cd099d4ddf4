"""The worker's main loop."""

import gc
import os
import resource
import subprocess
import sys

from workbench.errors import answer
from workbench.support.common.records import FAULTS, Step
from workbench.support.process.channel import Channel
from workbench.worker import steps

_EVERYDAY_JOBS = ("load.read_traced", "lower.lower", "runners.jit.build")


def main() -> None:
    # A pass that hangs holds the GIL, so no thread of ours could notice the parent's death. This
    # shell can: its input, our own, ends with the parent, and it then kills the process group.
    subprocess.Popen(["/bin/sh", "-c", "read _; kill -KILL 0"])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _, most = resource.getrlimit(resource.RLIMIT_DATA)  # a check may have lowered it for a moment
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    pipe, outgoing, incoming, step_file = map(int, sys.argv[1:])
    channel = Channel(pipe, outgoing, incoming, borrow=True)
    steps.connect(channel.send, step_file)
    for job in _EVERYDAY_JOBS:  # loaded once, for every fork
        steps.resolve(job)
    gc.freeze()
    # A pass that crashes is routine, so the next server is only a fork away.
    while server := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(server, 0)[1])
        channel.send(status)
        if -status not in FAULTS:
            return
    while True:
        job, args, stage = channel.receive()
        channel.send(Step(stage))  # from here on, a death is the job's doing
        channel.send(answer(_run, job, args))
        del args  # they may hold a model's weights


def _run(job: str, args: tuple) -> object:
    return steps.resolve(job)(*args)


if __name__ == "__main__":
    main()
