"""What runs on a Ray node: a task that holds the reservation, and under it the agent.

The agent needs a process of its own, since it forks and handles signals, and a Ray worker has many threads.
Its arguments, with the secret, reach it through a pipe.
"""

import os
import pickle
import subprocess
import sys

from fastmr.errors import Error, JobError, UsageError
from fastmr.launch.base import HostSettings
from fastmr.launch.listen import Address, join

LEFT, LOST, REFUSED = 0, 1, 2
_JOIN_SECONDS = 10


def hold(driver: Address, secret: bytes, encrypt: bool, settings: HostSettings) -> int:
    """Run an agent to its end and return its exit status. Raises if it could not join."""
    agent = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((driver, secret, encrypt, settings)),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        # The path has what the runtime environment added.
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | _thread_limit(),
    )
    if agent.returncode == REFUSED:
        raise UsageError(agent.stderr.decode(errors="replace").strip())
    return agent.returncode


def _thread_limit() -> dict[str, str]:
    """Unless the user has set it, Ray allows this task a thread for each CPU that it holds. Each slot gets one."""
    import ray

    context = ray.get_runtime_context()
    rays_own = str(max(1, int(context.get_assigned_resources().get("CPU", 1))))
    given = "OMP_NUM_THREADS" in context.runtime_env.get("env_vars", {})
    return {"OMP_NUM_THREADS": "1"} if not given and os.environ.get("OMP_NUM_THREADS", rays_own) == rays_own else {}


if __name__ == "__main__":
    try:
        driver, secret, encrypt, settings = pickle.load(sys.stdin.buffer)
        join(driver, secret, encrypt, settings, _JOIN_SECONDS)
    except JobError:
        sys.exit(LOST)
    except Error as error:
        print(error, file=sys.stderr)
        sys.exit(REFUSED)
