"""The layout of a Slurm job step, from the variables that `srun` sets.

TensorFlow's `SlurmClusterResolver` is not used. It sorts hosts as text, assumes that ranks fill one
node after another, and cannot read names such as `rack[1-2]n[1-4]` or `n[1-2]-ib`.
"""

import itertools
import os
import re

from tensorbox.errors import TensorBoxError
from tensorbox.training.cluster.ports import LOOPBACK

_FIRST_PORT, _PORTS_PER_STEP, _STEPS = 20000, 16, 500  # all below Linux's ephemeral ports


def read_layout() -> tuple[tuple[str, ...], int]:
    """Every task's `host:port`, node by node, and the place of this task among them."""
    try:
        hosts = expand_hosts(os.environ["SLURM_STEP_NODELIST"])
        counts = _expand_counts(os.environ["SLURM_STEP_TASKS_PER_NODE"])
        # Not SLURM_PROCID, whose order depends on --distribution.
        index = sum(counts[: int(os.environ["SLURM_NODEID"])]) + int(os.environ["SLURM_LOCALID"])
        # Jobs, and the steps of one job, can share a node.
        job, step = (int(os.environ.get(f"SLURM_{name}_ID", 0)) for name in ("JOB", "STEP"))
        port = _FIRST_PORT + (job + 101 * step) % _STEPS * _PORTS_PER_STEP
        nodes = zip(hosts if hosts[1:] else [LOOPBACK], counts, strict=True)
        addresses = tuple(f"{host}:{port + n}" for host, count in nodes for n in range(count))
    except KeyError as error:
        raise _unreadable(f"{error.args[0]} is not set") from error
    except ValueError as error:
        raise _unreadable("its list of nodes does not fit its tasks per node") from error
    if len(addresses) != int(os.environ["SLURM_STEP_NUM_TASKS"]) or index >= len(addresses):
        raise _unreadable("its nodes do not hold all of its tasks, as in a heterogeneous job")
    return addresses, index


def expand_hosts(hostlist: str) -> list[str]:
    """`n[08-10],gpu1` gives `n08`, `n09`, `n10` and `gpu1`, in Slurm's own order."""
    hosts = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist):
        pieces = re.split(r"\[([^\]]*)\]", pattern)  # text and ranges take turns
        choices = [_numbers(piece) if n % 2 else [piece] for n, piece in enumerate(pieces)]
        hosts += ["".join(parts) for parts in itertools.product(*choices)]
    return hosts


def _numbers(ranges: str) -> list[str]:
    numbers = []
    for first, _, last in (each.partition("-") for each in ranges.split(",")):
        numbers += [str(n).zfill(len(first)) for n in range(int(first), int(last or first) + 1)]
    return numbers


def _expand_counts(counts: str) -> list[int]:
    """`2(x3),1` gives 2, 2, 2 and 1."""
    runs = (each.removesuffix(")").partition("(x") for each in counts.split(","))
    return [int(count) for count, _, nodes in runs for _ in range(int(nodes or 1))]


def _unreadable(cause: str) -> TensorBoxError:
    return TensorBoxError(
        f"cannot read the layout of this Slurm step: {cause}. Start the workers with one srun, or "
        "set TF_CONFIG."
    )
