"""A program that was written for an earlier release runs unchanged."""

import pytest

from tests.releases import program_1


@pytest.mark.slow
@pytest.mark.parametrize("step", program_1.STEPS, ids=lambda step: step.__name__)
def test_the_program_for_release_1_runs(step, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # `--gpu` sets it, and this puts it back
    program_1.copy_stored_runs()
    step()
