"""Starting and resuming a run, and what is said when it ends."""

from pathlib import Path

from tensorbox.annotations import write_dataset
from tensorbox.console import command_line, say, warn
from tensorbox.errors import DownloadError, TensorBoxError
from tensorbox.feed.splits import load_splits
from tensorbox.hypes import Hypes, updated
from tensorbox.hypes.loading import LENGTH_KEYS, all_values
from tensorbox.runs import folder as run_folder
from tensorbox.runs import list_checkpoints
from tensorbox.runs.checkpoints import read_run_hypes
from tensorbox.runs.restore import assign_all
from tensorbox.runs.tensors import read_first_whole
from tensorbox.training.capacity import choose_capacity
from tensorbox.training.clock import share_done
from tensorbox.training.loop import Loop
from tensorbox.training.planning import HELD_OUT_FILE, Plan
from tensorbox.training.signals import Interrupted
from tensorbox.training.start import initialise
from tensorbox.training.step import Learner


def start_run(plan: Plan, logdir: Path, started: float, profile: bool) -> Path:
    hypes, choices = choose_capacity(plan.hypes)
    try:
        learner = Learner(hypes)
        state = initialise(learner)
    except DownloadError:
        if not plan.demo:
            raise
        warn("the ImageNet weights could not be downloaded, so the demo starts from random ones.")
        from_random = plan._replace(hypes=updated(plan.hypes, {"slim_ckpt": "random"}))
        return start_run(from_random, logdir, started, profile)
    if plan.choices or choices:
        say("Settings chosen for this data (--set overrides any):")
        say("\n".join([*plan.choices, *choices]))

    folder = run_folder.create(logdir, hypes.exp_name)
    recorded: dict[str, object] = {"save_dir": str(folder)}
    if hypes.solver.max_iter is not None and hypes.solver.max_iter <= state.step:
        say(f"  max_iter is not past that step, so it counts {hypes.solver.max_iter} more.")
        recorded["solver.max_iter"] = state.step + hypes.solver.max_iter
    with run_folder.held(folder):
        if plan.splits.held_out:
            write_dataset(plan.splits.test, folder / HELD_OUT_FILE)
            recorded["data.test_idl"] = str(folder / HELD_OUT_FILE)
        learner.hypes = updated(hypes, recorded)
        run_folder.write_hypes(folder, learner.hypes)
        say(f"Run folder: {_shown(folder)}")
        say(f"Watch it with: {command_line('tensorboard', '--logdir', _shown(logdir))}")
        _train(Loop(learner, plan.splits, state, folder, started), profile)
    return folder


def resume_run(folder: Path, hypes: Hypes, started: float, profile: bool) -> None:
    stored = read_run_hypes(folder)
    new_length = any(all_values(hypes)[key] != all_values(stored)[key] for key in LENGTH_KEYS)
    with run_folder.held(folder):
        checkpoints = list_checkpoints(folder)[::-1]
        contents = read_first_whole(checkpoints, run_folder.set_aside) if checkpoints else None
        if contents and contents.state.ended and not new_length:
            return _say_over(folder, contents.state.ended, contents.state.step)
        splits = load_splits(hypes)
        learner = Learner(hypes)
        if contents is None:
            say("This run stopped before its first checkpoint, so it starts again.")
            state = initialise(learner)
        else:
            state = contents.state
            if new_length:
                state.progress = share_done(hypes.solver, state, len(splits.train.annotations))
                if state.progress >= 1:
                    return _say_over(folder, state.ended or "got that far", state.step)
            if state.ended:
                state.ended, state.stale_validations = "", 0
            assign_all(learner.variables(), contents.tensors.get, contents.checkpoint)
            say(f"Resuming {_shown(folder)} at step {state.step}.")
        run_folder.write_hypes(folder, hypes)
        _train(Loop(learner, splits, state, folder, started), profile)


def _train(loop: Loop, profile: bool) -> None:
    state, folder = loop.state, _shown(loop.folder)
    validated, whole = len(loop.validator.subset.annotations), loop.validator.whole_size
    if validated < whole:
        say(f"Validation uses a fixed {validated} of the {whole} test images; evaluate uses all.")
    resume = command_line("tensorbox", "train", "--resume", folder)
    try:
        loop.run(profile)
    except Interrupted:
        say(f"Stopped and saved at step {state.step}. To go on:\n  {resume}")
        raise
    except TensorBoxError as error:
        if not list_checkpoints(loop.folder):
            raise
        raise TensorBoxError(f"{error} Then go on with: {resume}") from error

    waited = loop.train_feed.seconds_waited / max(loop.stepping_seconds, 1e-9)
    say(
        f"\nTraining {state.ended} at step {state.step}, after {loop.clock.seconds:.0f} s. "
        f"The steps waited {waited:.1%} of their time for data."
    )
    say(
        f"Best checkpoint: step {state.best_step}, AP50 {state.best_ap50:.3f}, AP {state.best_ap:.3f}"
    )
    say("Next:")
    say(
        f"  {command_line('tensorbox', 'evaluate', '--weights', folder, '--out', folder / 'scores')}"
    )
    image = _shown(loop.validator.subset.annotations[0].path)
    say(
        f"  {command_line('tensorbox', 'predict', image, '--weights', folder, '--out', folder / 'found')}"
    )


def _say_over(folder: Path, ended: str, step: int) -> None:
    longer = command_line("tensorbox", "train", "--resume", _shown(folder), "--max_iter", 2 * step)
    say(f"This run already {ended} at step {step}. To extend it, give it a greater length:")
    say(f"  {longer}")


def _shown(path: Path) -> Path:
    path = path.absolute()
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
