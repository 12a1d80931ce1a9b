"""Training as users get it: the default network, with no length given."""

import contextlib
import os
import subprocess
import sys

import pytest

import tensorbox
from tensorbox.errors import TensorBoxError
from tensorbox.runs.hypes_file import read_run_hypes
from tensorbox.training.solver.clock import Clock
from tensorbox.training.step import Learner

# In a process of its own, because ONNX Runtime can set the mode only in its first session.
NOTEBOOK = """
import sys, tensorbox
least = {"solver.least_steps": 4, "solver.least_minutes": 0.01, "logging.display_iter": 1}
run = tensorbox.train(train_boxes=sys.argv[1], overrides=least)
print("Classes:", *tensorbox.Detector.load(run).classes)
print("Subnormal:", sys.float_info.min / 4 > 0)
"""


@pytest.mark.slow
@pytest.mark.engine("")
@pytest.mark.skipif(os.name != "posix", reason="uses a pseudo-terminal")
def test_the_default_network_is_brief_in_a_terminal_and_leaves_arithmetic_alone(tiny, tmp_path):
    screen, terminal = os.openpty()
    command, shown = [sys.executable, "-c", NOTEBOOK, tiny.boxes], b""
    with subprocess.Popen(command, cwd=tmp_path, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # Linux's way to say that the terminal has closed
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    text = shown.decode()
    assert process.returncode == 0, text
    assert "Subnormal: True" in text and "Classes: blue red" in text
    assert "Validation at step 4" in text and "Step: " not in text and "could not" not in text
    (run,) = (tmp_path / "output").iterdir()
    assert "image_scale = " in (run / "settings.txt").read_text()
    assert "image_scale" not in text and "Encoder: " not in text
    hypes = read_run_hypes(run)
    assert hypes.use_lstm and hypes.use_rezoom and hypes.solver.frozen_int8
    assert tiny.contents(run).state.step == 4


@pytest.mark.slow
def test_on_a_slow_machine_stages_share_the_least_steps_across_a_resume(
    plain, tmp_path, monkeypatch, capsys
):
    rates, step, is_broken = [], Learner.step, [True]

    def slow_step(*given):
        if len(rates) == 9 and is_broken and is_broken.pop():
            raise TensorBoxError("the disk has gone.")
        rates.append(given[3])
        return step(*given)

    monkeypatch.setattr(Learner, "step", slow_step)
    monkeypatch.setattr(Clock, "seconds", property(lambda _: 600.0 * len(rates)))
    keys = {"solver.max_iter": None, "solver.least_steps": 12, "solver.warmup_iter": 0}
    with pytest.raises(TensorBoxError, match="the disk has gone"):
        plain.train(tmp_path, keys | {"stages": [{}, {}]})
    run = tensorbox.train(resume=next(tmp_path.iterdir()))
    assert plain.contents(run).state.step == 12 and "short of" not in capsys.readouterr().out
    assert rates[6:] == pytest.approx(rates[:6]) and rates[5] < 0.1 * rates[0]

    plain.train(tmp_path / "short", {"solver.least_steps": 12}, max_iter=2)
    assert "short of the 12 steps" in capsys.readouterr().out
