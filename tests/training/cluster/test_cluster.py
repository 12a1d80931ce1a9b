import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import tensorbox
from tensorbox.errors import TensorBoxError
from tensorbox.runs import list_checkpoints
from tensorbox.system.runtime import tf
from tensorbox.training.cluster.launch import Task, find_task
from tensorbox.training.cluster.ports import bypass_proxy, confine, listen
from tensorbox.training.cluster.slurm import expand_hosts
from tensorbox.training.cluster.strategy import Cluster
from tensorbox.training.cluster.watchdog import meet

# Plain descent, so that a wrong normaliser cannot hide behind Adam's scaling.
SAME = {"solver.opt": "SGD", "solver.learning_rate": 0.05, "solver.replica_rate_power": 0}
HALVES = [w for k, v in (SAME | {"batch_size": 1}).items() for w in ("--set", f"{k}={v}")]


def tf_config(jobs, role, index=0):
    return json.dumps({"cluster": jobs, "task": {"type": role, "index": index}})


def loopback(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


@pytest.mark.parametrize(
    ("jobs", "role", "index", "expected"),
    [
        ({"worker": ["a:1", "b:1"]}, "worker", 1, Task(("a:1", "b:1"), 1)),
        ({"worker": ["b:1"], "master": ["a:1"]}, "master", 0, Task(("a:1", "b:1"), 0)),
        ({"worker": ["b:1"], "chief": ["a:1"]}, "worker", 0, Task(("a:1", "b:1"), 1)),
        ({"chief": ["a:1"], "evaluator": ["c:1"]}, "chief", 0, Task()),
        ({}, "worker", 0, Task()),
        (
            {"worker": ["a:1", "b:1"], "ps": ["c:1"]},
            "ps",
            0,
            Task(("a:1", "b:1"), 0, False, ("c:1",), True),
        ),
        ({"chief": ["a:1"], "evaluator": ["c:1"]}, "evaluator", 0, Task(evaluator=True)),
    ],
)
def test_tf_config(jobs, role, index, expected, monkeypatch, tmp_path):
    monkeypatch.setenv("TF_CONFIG", tf_config(jobs, role, index))
    assert find_task(tmp_path, 1) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (tf_config({"worker": ["a:1", "a:1"]}, "worker"), "an address of its own"),
        ("{worker}", "should be JSON such as"),
        (tf_config({"worker": ["a"]}, "worker"), "should be JSON such as"),
        (tf_config({"worker": ["a:1"], "ps": ["b:1"]}, "ps"), "no worker is left"),
        (tf_config({"worker": ["a:1"]}, "worker", 1), "worker 1, which its cluster does not list"),
    ],
)
def test_a_bad_tf_config(text, message, monkeypatch, tmp_path):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(TensorBoxError, match=message):
        find_task(tmp_path, 1)


def set_slurm(monkeypatch, **variables):
    for name, value in ({"JOB_ID": 501, "STEP_ID": 0} | variables).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))


@pytest.mark.parametrize("rank", [2, 1])  # with --distribution block, and cyclic
def test_slurms_tasks_follow_its_order_of_nodes(rank, monkeypatch, tmp_path):
    layout = {"STEP_NUM_TASKS": 4, "STEP_NODELIST": "n[9-10]", "STEP_TASKS_PER_NODE": "2(x2)"}
    set_slurm(monkeypatch, **layout, PROCID=rank, NODEID=1, LOCALID=0)
    task = find_task(tmp_path, 1)
    assert task == Task(("n9:20016", "n9:20017", "n10:20016", "n10:20017"), 2)
    assert task.neighbours == [2, 3]

    monkeypatch.setenv("SLURM_STEP_ID", "1")
    assert not set(find_task(tmp_path, 1).addresses) & set(task.addresses)
    set_slurm(monkeypatch, STEP_ID=0, STEP_NODELIST="n9", STEP_TASKS_PER_NODE=4, NODEID=0)
    assert find_task(tmp_path, 1).addresses[3] == "127.0.0.1:20019"
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "1")  # mpirun -np 1, inside that step
    assert find_task(tmp_path, 1) == Task()


@pytest.mark.parametrize(
    ("hostlist", "hosts"),
    [
        ("b,a[08-10,3]", "b a08 a09 a10 a3"),
        ("r[1-2]n[1,5],x[1-2]-ib", "r1n1 r1n5 r2n1 r2n5 x1-ib x2-ib"),
    ],
)
def test_slurms_host_lists(hostlist, hosts):
    assert expand_hosts(hostlist) == hosts.split()


@pytest.mark.parametrize(("counts", "cause"), [("1,1", "heterogeneous"), ("3", "does not fit")])
def test_a_slurm_layout_that_does_not_add_up(counts, cause, monkeypatch, tmp_path):
    layout = {"STEP_NUM_TASKS": 3, "STEP_NODELIST": "a,b", "STEP_TASKS_PER_NODE": counts}
    set_slurm(monkeypatch, **layout, NODEID=0, LOCALID=0)
    with pytest.raises(TensorBoxError, match=cause):
        find_task(tmp_path, 1)


def test_the_clusters_hosts_are_exempt_from_a_web_proxy(monkeypatch):
    monkeypatch.setattr(os, "environ", {"no_proxy": ".corp"})
    bypass_proxy(["b:1", "a:1", "a:2"])
    assert os.environ["no_grpc_proxy"] == ".corp,a,b"  # noqa: SIM112


@pytest.mark.parametrize(
    ("other", "ip", "interface"), [("127.0.0.1", "127.0.0.1", "lo"), ("192.0.2.7", "0.0.0.0", "")]
)
def test_a_task_listens_on_loopback_if_its_whole_cluster_is_there(other, ip, interface):
    (own,) = loopback(1)
    cluster = [own, f"{other}:2222"]
    with listen(own, cluster) as server:
        assert server.getsockname()[0] == ip
        if sys.platform == "linux":
            confine(own, cluster)
            tied = server.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16)
            assert tied.rstrip(b"\0").decode() == interface


def interfaces(pid):
    """The interface of each socket at which a process listens, as `ss` shows it."""
    if not shutil.which("ss"):
        pytest.skip("needs iproute2's ss")
    rows = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
    addresses = [row.split()[3].rpartition(":")[0] for row in rows if f"pid={pid}," in row]
    return {address.rpartition("%")[2] for address in addresses}


@pytest.mark.parametrize(("others_can", "expected"), [(True, "NCCL"), (False, "AUTO")])
def test_nccl_is_used_only_if_every_worker_can(others_can, expected, monkeypatch):
    cluster, asked = Cluster(), []
    cluster.replicas, cluster.largest = 2, lambda own: [max(own, not others_can)]
    replica = SimpleNamespace(all_reduce=lambda _, value, options: asked.append(options))
    monkeypatch.setattr(tf.distribute, "get_replica_context", lambda: replica)
    cluster.prefer_nccl(True)
    cluster.summed(tf.ones(1))
    assert [options.implementation.name for options in asked] == [expected]


@pytest.fixture(scope="module")
def alone(tiny, tmp_path_factory):
    """One device on whole batches, some of whose halves have no boxes."""
    folder = tmp_path_factory.mktemp("alone")
    boxes = tiny.write_squares(folder / "data")
    entries = json.loads(boxes.read_text())
    boxes.write_text(json.dumps(entries[:3] + [each | {"rects": []} for each in entries[3:]]))
    run = tiny.train(folder / "runs", SAME, train_boxes=boxes, max_iter=10)
    return ["--hypes", tiny.hypes, "--train_boxes", boxes, "--max_iter", 10, *HALVES], run


def assert_same_weights(tiny, expected, logdir):
    (run,) = logdir.iterdir()
    ours, theirs = tiny.contents(run), tiny.contents(expected)
    assert (ours.state.step, ours.state.samples) == (10, 20)
    for name, tensor in theirs.tensors.items():
        np.testing.assert_allclose(ours.tensors[name], tensor, atol=2e-5, err_msg=name)
    for name in ("loss", "confidences_loss", "regression_loss", "gradient_norm", "learning_rate"):
        logged, wanted = (
            [row[f"train/{name}"] for row in tiny.metrics(each) if "train/loss" in row]
            for each in (run, expected)
        )
        assert logged == pytest.approx(wanted, rel=1e-3), name
    return run


def listening(pid):
    """The addresses at which a process and its children accept connections."""
    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    sockets = [each for process in family for each in process.net_connections()]
    return [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]


@pytest.mark.slow
def test_two_workers_on_one_machine_make_the_same_updates_and_open_no_port(alone, tiny, tmp_path):
    script = """
import sys
from tensorbox.cli import main
from tensorbox.training import step
step._OWN_MESSAGE = 1000  # so that even this network has gradients that travel alone
sys.exit(main(sys.argv[1:]))
"""
    words = ["train", *alone[0], "--logdir", tmp_path, "--workers", 2]
    command = [sys.executable, "-c", script, *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        tiny.read_until(process, "as 2 replicas")
        tiny.read_until(process, "Step: 0,")
        ports = listening(process.pid)
        process.communicate(timeout=300)
    assert (process.returncode, ports) == (0, [])
    assert_same_weights(tiny, alone[1], tmp_path)


@pytest.mark.slow
def test_two_workers_of_mpirun_make_the_same_updates_and_one_speaks(alone, tiny, tmp_path):
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI's mpirun")
    before = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2"]
    words = ["--logdir", tmp_path, "--set", "logging.step_lines=true"]  # mpirun gives it a terminal
    process = tiny.start(*alone[0], *words, before=before)
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    assert output.count("with 2 workers") == output.count("Step: 5,") == 1
    assert_same_weights(tiny, alone[1], tmp_path)


@pytest.mark.slow
def test_a_signal_to_the_other_worker_saves_and_stops_both(plain, tmp_path):
    jobs = {"worker": loopback(2)}
    words = ["--hypes", plain.hypes, "--logdir", tmp_path, "--max_iter", 100_000]
    words += ["--set", "logging.save_iter=1000000", "--set", "logging.validate_iter=1000000"]
    chief, worker = (
        plain.start(*words, env=os.environ | {"TF_CONFIG": tf_config(jobs, "worker", index)})
        for index in (0, 1)
    )
    plain.read_until(chief, "Step: 10,")
    assert interfaces(chief.pid) == interfaces(worker.pid) == {"lo"}
    worker.terminate()
    output = chief.communicate(timeout=90)[0]
    assert (chief.returncode, worker.wait(90)) == (143, 143), output
    (run,) = tmp_path.iterdir()
    assert f"Stopped and saved at step {list_checkpoints(run)[-1].step}." in output


@pytest.mark.slow
def test_when_a_worker_dies_the_others_end_and_one_resumes(plain, tmp_path):
    jobs = dict(zip(("master", "worker"), ([each] for each in loopback(2)), strict=True))
    words = ["--hypes", plain.hypes, "--logdir", tmp_path, "--max_iter", 100_000]
    words += ["--set", "logging.save_iter=1000000", "--set", "logging.validate_iter=100"]
    evaluator, chief, worker = (
        plain.start(*words, env=os.environ | {"TF_CONFIG": tf_config(jobs, role)})
        for role in ("evaluator", "master", "worker")
    )
    plain.read_until(chief, "Step: 105,")
    worker.kill()
    output = chief.communicate(timeout=90)[0]
    assert chief.returncode == 1 and "Traceback" not in output
    assert f"Error: worker 1 ({jobs['worker'][0]}) has stopped" in output
    assert "Step 100: AP50" in evaluator.communicate(timeout=200)[0]

    (run,) = tmp_path.iterdir()
    step = list_checkpoints(run)[-1].step
    state = plain.contents(tensorbox.train(resume=run, max_iter=step + 2)).state
    assert (state.step, state.samples) == (step + 2, 4 * step + 2 * 2)


@pytest.mark.slow
def test_workers_start_from_the_chiefs_weights_whatever_their_own_machines_have(plain, tmp_path):
    from safetensors.numpy import save_file

    random, jobs = np.random.default_rng(0), {"worker": loopback(2)}
    words = ["--hypes", plain.hypes, "--max_iter", 4, "--set", "slim_ckpt=stem.safetensors"]
    words += ["--set", "semantic_model=null"]
    words += [
        "--train_boxes",
        plain.boxes,
        *(w for k, v in SAME.items() for w in ("--set", f"{k}={v}")),
    ]
    for index in "01":
        stem = {
            f"bn1.{leaf}": np.ones(64) for leaf in ("weight", "bias", "running_mean", "running_var")
        }
        (tmp_path / index).mkdir()
        save_file(
            stem | {"conv1.weight": random.normal(0, 0.1, (64, 3, 7, 7))},
            tmp_path / index / "stem.safetensors",
        )
    workers = [
        plain.start(
            *words,
            "--set",
            "batch_size=1",
            cwd=tmp_path / str(index),
            env=os.environ | {"TF_CONFIG": tf_config(jobs, "worker", index)},
        )
        for index in (0, 1)
    ]
    keys = SAME | {"slim_ckpt": str(tmp_path / "0/stem.safetensors"), "semantic_model": None}
    expected = plain.contents(plain.train(tmp_path / "alone", keys, max_iter=4)).tensors
    outputs = [worker.communicate(timeout=300)[0] for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0], outputs
    (run,) = (tmp_path / "0/output").iterdir()
    for name, tensor in plain.contents(run).tensors.items():
        np.testing.assert_allclose(tensor, expected[name], atol=2e-5, err_msg=name)


@pytest.mark.parametrize("index", [0, 1])
def test_a_worker_that_never_arrives(index):
    with pytest.raises(TensorBoxError, match=rf"worker {1 - index} .* did not arrive within 0.2 s"):
        meet(Task(tuple(loopback(2)), index), patience=0.2)


@pytest.mark.slow
def test_parameter_servers_outlive_a_worker_but_not_a_server_and_resume(plain, tmp_path):
    chief_at, *workers_at, server_at = loopback(4)
    jobs = {"master": [chief_at], "worker": workers_at, "ps": [server_at]}
    words = ["--hypes", plain.hypes, "--logdir", tmp_path, "--max_iter", 100_000]
    words += ["--set", "logging.validate_iter=1000000", "--set", "logging.display_iter=10"]
    words += ["--set", "solver.wait_seconds=600", "--set", "logging.save_iter=20"]

    def start(role, index=0):
        return plain.start(*words, env=os.environ | {"TF_CONFIG": tf_config(jobs, role, index)})

    def goes_on():
        """For longer than the steps that were already done or running."""
        last = max(row["step"] for row in plain.metrics(run))
        plain.read_until(chief, f"Step: {last + 20},")

    chief, first, second, server = start("master"), start("worker"), start("worker", 1), start("ps")
    plain.read_until(chief, "Step: 20,")
    assert interfaces(chief.pid) == {"127.0.0.1", "lo"}
    assert interfaces(first.pid) == interfaces(server.pid) == {"lo"}
    (run,) = tmp_path.iterdir()
    first.kill()
    goes_on()
    first = start("worker")
    plain.read_until(first, "This worker is taking steps.")
    second.kill()  # so that only the worker that has rejoined can do the next steps
    goes_on()

    server.kill()
    output = chief.communicate(timeout=120)[0]
    assert chief.returncode == 1 and "Traceback" not in output, output
    assert f"Error: the ps at {server_at} has stopped" in output
    assert "Error: the chief" in first.communicate(timeout=120)[0]

    end = list_checkpoints(run)[-1].step + 5
    words[:], jobs["worker"] = ["--resume", run, "--max_iter", end], workers_at[:1]
    for task in [start("master"), start("worker"), start("ps")]:
        output = task.communicate(timeout=300)[0]
        assert task.returncode == 0, output
    state = plain.contents(run).state
    assert (state.step, state.samples, state.ended) == (end, 2 * end, "finished")
    losses = [row["train/loss"] for row in plain.metrics(run) if "train/loss" in row]
    assert min(losses[-3:]) < 0.95 * losses[0]
