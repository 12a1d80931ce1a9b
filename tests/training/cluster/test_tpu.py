"""All of `--tpu` that runs without one. Nothing here may look up a TPU by its name."""

import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
from tensorflow.python.tpu.client import client

from tensorbox.cli import main
from tensorbox.errors import TensorBoxError
from tensorbox.plan.request import Request
from tensorbox.runs.hypes_file import read_run_hypes
from tensorbox.system.runtime import tf
from tensorbox.training.cluster import tpu


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    def refuse(*_, **__):
        pytest.fail("a test asked the cloud about a TPU")

    monkeypatch.setattr(client, "_request_compute_metadata", refuse)
    monkeypatch.setenv("no_grpc_proxy", "")  # restored afterwards


def test_a_closed_port():
    with socket.socket() as reserved, pytest.raises(TensorBoxError, match="cannot be reached"):
        reserved.bind(("127.0.0.1", 0))
        tpu.tpu_strategy(f"grpc://127.0.0.1:{reserved.getsockname()[1]}", 60)


def test_a_lookup_that_never_answers(monkeypatch):
    over = threading.Event()
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", lambda _: over.wait())
    with pytest.raises(TensorBoxError, match="'my-tpu' gives no answer"):
        tpu.tpu_strategy("my-tpu", 0.1)
    over.set()


def test_it_implies_xla_and_unless_told_otherwise_bf16():
    def overrides(keys):
        return Request.of(keys, hypes=None, logdir=".", resume=None, tpu="local").overrides

    assert overrides({}) == {"solver.xla": True, "solver.precision": "bf16"}
    assert overrides({"solver.precision": "fp32"})["solver.precision"] == "fp32"


def test_it_is_not_for_several_workers(tiny, capsys):
    assert main(["train", "--hypes", str(tiny.hypes), "--tpu", "local", "--workers", "2"]) == 1
    assert "without --workers" in capsys.readouterr().err


@pytest.mark.slow
def test_two_cpu_devices_in_place_of_the_cores_learn_with_the_tpus_settings(tiny, tmp_path):
    script = """
import sys
from tensorbox.cli import main
from tensorbox.system.runtime import tf
from tensorbox.training.cluster import tpu
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
tf.tpu.experimental.initialize_tpu_system = lambda resolver: print("initialised")
class Cores(tf.distribute.MirroredStrategy):
    def __init__(self, resolver):
        super().__init__(["CPU:0", "CPU:1"])
tf.distribute.TPUStrategy, real = Cores, tf.distribute.TPUStrategy
def connect(*arguments):
    strategy = tpu.tpu_strategy(*arguments)
    tf.distribute.TPUStrategy = real  # so the step compiles itself, as a TPU would have
    return strategy
import tensorbox.training.cluster.joining as cluster
cluster.tpu_strategy = connect
sys.exit(main(sys.argv[1:]))
"""
    words = ["train", "--hypes", tiny.hypes, "--logdir", tmp_path, "--tpu", "local"]
    words += ["--set", "use_rezoom=false", "--set", "solver.opt=Adam", "--max_iter", 31]
    words += ["--set", "solver.learning_rate=0.01", "--set", "logging.validate_iter=100"]
    words += ["--set", "solver.use_jitter=false"]  # so that few steps show the loss falling
    done = subprocess.run([sys.executable, "-c", script, *map(str, words)], capture_output=True)
    assert done.returncode == 0 and b"initialised" in done.stdout, done.stderr
    (run,) = tmp_path.iterdir()
    solver = read_run_hypes(run).solver
    assert (solver.xla, solver.precision, tiny.contents(run).state.samples) == (True, "bf16", 124)
    losses = [row["train/loss"] for row in tiny.metrics(run) if "train/loss" in row]
    assert np.mean(losses[-2:]) < 0.8 * losses[0]
