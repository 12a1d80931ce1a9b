"""Which task of which cluster this process is, whatever launched it."""

import json
import os
import shutil
import socket
import tempfile
import time
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from tensorbox.errors import TensorBoxError
from tensorbox.system.hardware import cores
from tensorbox.training.cluster import slurm
from tensorbox.training.cluster.ports import LOOPBACK, host_and_port

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


@dataclass(frozen=True)
class Task:
    """Worker 0 is the chief. A process on its own is a chief with no addresses."""

    addresses: tuple[str, ...] = ()  # `host:port` of every worker
    index: int = 0  # in `addresses`, or for a parameter server in `servers`
    evaluator: bool = False
    servers: tuple[str, ...] = ()  # `host:port` of every parameter server
    is_server: bool = False

    @property
    def is_chief(self) -> bool:
        return self.index == 0 and not self.is_server

    @property
    def everyone(self) -> tuple[str, ...]:
        return self.addresses + self.servers

    @property
    def neighbours(self) -> list[int]:
        """The tasks of its own kind on this machine, this one included."""
        peers = self.servers if self.is_server else self.addresses
        hosts = [host_and_port(address)[0] for address in peers]
        return [index for index, host in enumerate(hosts) if host == hosts[self.index]] or [0]

    @property
    def cores(self) -> int:
        """Those that the launcher pinned it to, or else its share of the machine's."""
        return cores() if cores() != os.cpu_count() else max(cores() // len(self.neighbours), 1)

    def names(self, job: str) -> list[str]:
        """What messages call the tasks of `job`: `ps`, or `worker`, which leaves out the chief."""
        addresses = self.servers if job == "ps" else self.addresses[1:]
        return [f"the {job} at {address}" for address in addresses]

    @property
    def name(self) -> str:
        if self.is_server:
            return self.names("ps")[self.index]
        return self.names("worker")[self.index - 1]

    @property
    def tf_config(self) -> str:
        task = {"type": "worker", "index": self.index}
        return json.dumps({"cluster": {"worker": self.addresses}, "task": task})


def find_task(logdir: Path, patience: float) -> Task:
    """From `TF_CONFIG`, `mpirun` or Slurm's `srun`, in that order."""
    if os.environ.get("TF_CONFIG", "").strip() not in ("", "{}"):
        return _from_tf_config(os.environ["TF_CONFIG"])
    if "OMPI_COMM_WORLD_SIZE" in os.environ:  # any Slurm step is then that of mpirun's daemons
        return _from_mpi(logdir, patience) if os.environ["OMPI_COMM_WORLD_SIZE"] != "1" else Task()
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return Task(*slurm.read_layout())
    return Task()


def _from_tf_config(text: str) -> Task:
    try:
        config = json.loads(text)
        if not config.get("cluster"):  # as TensorFlow reads it: one process
            return Task()
        jobs, role = dict(config["cluster"]), config["task"]["type"]
        index = int(config["task"].get("index", 0))
        chiefs = [*jobs.get("chief", []), *jobs.get("master", [])]
        addresses, servers = (*chiefs, *jobs.get("worker", [])), tuple(jobs.get("ps", []))
        everyone = addresses + servers
        well_formed = all(0 < host_and_port(address)[1] < 2**16 for address in everyone)
    except (ValueError, KeyError, TypeError, AttributeError):
        well_formed = False
    if not well_formed:
        raise TensorBoxError(f"TF_CONFIG is {text}, but it should be JSON such as {_EXAMPLE}.")
    if len(chiefs) > 1 or len(set(everyone)) < len(everyone):
        raise TensorBoxError(
            f"TF_CONFIG is {text}, but a cluster has at most one chief or master, and each task "
            "needs an address of its own."
        )
    if servers and len(addresses) < 2:
        raise TensorBoxError(
            "TF_CONFIG has parameter servers ('ps'), so its chief only sends out the steps, and no "
            "worker is left to run them. Add one under 'worker', or leave out 'ps'."
        )
    if role == "evaluator":
        return Task(evaluator=True)
    peers = {"chief": chiefs, "master": chiefs, "worker": jobs.get("worker", []), "ps": servers}
    if not 0 <= index < len(peers.get(role, [])):
        raise TensorBoxError(
            f"TF_CONFIG: its task is {role} {index}, which its cluster does not list. A task's "
            "type is chief, master, worker, ps or evaluator, and its index counts from 0."
        )
    index += len(chiefs) * (role == "worker")
    return Task(addresses, index, False, servers, role == "ps") if addresses[1:] else Task()


def _from_mpi(logdir: Path, patience: float) -> Task:
    """Open MPI gives ranks but no addresses, so the workers leave theirs in a folder."""
    size, rank = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("SIZE", "RANK"))
    one_machine = int(os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", 0)) == size
    names = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports")
    job = sha256(str([os.environ.get(name) for name in names]).encode()).hexdigest()[:16]
    folder = (Path(tempfile.gettempdir()) if one_machine else logdir) / f".tensorbox-workers-{job}"
    folder.mkdir(parents=True, exist_ok=True)
    host = LOOPBACK if one_machine else socket.gethostname()

    deadline = time.monotonic() + patience
    with socket.socket() as reserved:  # the port stays ours until everyone has chosen
        reserved.bind(("", 0))
        (folder / f"{rank}.partial").write_text(f"{host}:{reserved.getsockname()[1]}")
        (folder / f"{rank}.partial").replace(folder / f"{rank}.address")
        while missing := [n for n in range(size) if not (folder / f"{n}.address").exists()]:
            if time.monotonic() > deadline:
                raise TensorBoxError(
                    f"worker {missing[0]} left no address in {folder} within {patience:g} s. "
                    "Under mpirun, --logdir must be a folder that all machines share."
                )
            time.sleep(0.1)
    addresses = tuple((folder / f"{n}.address").read_text() for n in range(size))
    (folder / f"{rank}.done").touch()
    if len(list(folder.glob("*.done"))) == size:  # the last reader tidies up
        shutil.rmtree(folder, ignore_errors=True)
    return Task(addresses, rank)
