"""Assembling the parts of a training from its plan, in a new run folder or a resumed one."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tensorbox.annotations import write_dataset
from tensorbox.console import command_line, is_terminal, say
from tensorbox.data.holdout import HELD_OUT_FILE
from tensorbox.data.splits import Splits
from tensorbox.errors import TensorBoxError
from tensorbox.feed.precomputed import Precomputer
from tensorbox.feed.samples import Samples, ViewCache
from tensorbox.plan.planning import Plan
from tensorbox.plan.request import Request
from tensorbox.runs import folder as run_folder
from tensorbox.runs import list_checkpoints
from tensorbox.runs.checkpoints import checkpoint_folders
from tensorbox.runs.history import write_history
from tensorbox.runs.hypes_file import write_choices, write_hypes
from tensorbox.runs.stages import write_stage_lengths
from tensorbox.runs.state import Logs, State
from tensorbox.system.folders import expanded
from tensorbox.training.cluster.strategy import Cluster
from tensorbox.training.frozen import precomputer
from tensorbox.training.loop import Loop
from tensorbox.training.monitoring.advice import closing_lines
from tensorbox.training.monitoring.recorder import Recorder
from tensorbox.training.monitoring.summaries import Summaries
from tensorbox.training.monitoring.validation import Validator
from tensorbox.training.signals import Interrupted
from tensorbox.training.solver.clock import with_length
from tensorbox.training.start import initialise, restore
from tensorbox.training.step import Learner


def start_run(plans: Sequence[Plan], cluster: Cluster, request: Request) -> Path | None:
    """Train each stage's plan in a new folder. The chief returns it, and the other workers None."""
    first = plans[0]
    learner = Learner(first.hypes.step, cluster)
    state = initialise(learner, first.hypes.data.classes)
    if first.choices and not is_terminal():
        say("Settings chosen for this data (--set overrides any):")
        say("\n".join(first.choices))
    if not cluster.is_chief:
        plans = [plan.placed(None, state.step) for plan in plans]
        _train_stages(plans, learner, state, None, request)
        return None

    run = request.folder or run_folder.create(expanded(request.logdir), first.hypes.exp_name)
    with run_folder.held(run):
        plans = [plan.placed(plan.folder_in(run), state.step) for plan in plans]
        _store(plans, run)
        say(f"Run folder: {_shown(run)}")
        say(f"Watch it with: {command_line('tensorboard', '--logdir', _shown(run.parent))}")
        _train_stages(plans, learner, state, run, request)
    return run


def resume_run(plans: Sequence[Plan], cluster: Cluster, request: Request) -> Path:
    """Go on from the newest checkpoint of the first plan's stage, and return the run folder."""
    run, first = Path(plans[-1].hypes.save_dir), plans[0]
    with run_folder.held(run) if cluster.is_chief else nullcontext():
        learner = Learner(first.hypes.step, cluster)
        if checkpoints := list_checkpoints(first.folder_in(run)):
            state, images = restore(learner, checkpoints), len(first.splits.train.annotations)
            state = with_length(state, first.begun(state).hypes.solver, images)
        else:
            say("This run stopped before its first checkpoint, so it starts again.")
            state = initialise(learner, first.hypes.data.classes)
        if "data.train_idl" in request.overrides and cluster.is_chief:  # the images may have moved
            for plan in plans:
                if plan.splits.test.source == plan.folder_in(run) / HELD_OUT_FILE:
                    write_dataset(plan.splits.test, plan.splits.test.source)
        cluster.require_same({"the step to resume from": state.step})
        if state.is_over and first.is_last:
            steps = 2 * max(state.step, first.hypes.solver.max_iter or 0)
            longer = ["tensorbox", "train", "--resume", _shown(run), "--max_iter", steps]
            say(f"This run already {state.ended} at step {state.step}. To extend it, for example:")
            say(f"  {command_line(*longer)}")
            return run
        say(f"Resuming {_shown(run)} at step {state.step}.")
        if cluster.is_chief:
            plans = [plan.placed(plan.folder_in(run), first_step=0) for plan in plans]
            _store(plans, run)
        _train_stages(plans, learner, state, run if cluster.is_chief else None, request)
    return run


def _store(plans: Sequence[Plan], run: Path) -> None:
    """Write all that a resume needs to know of the plans. The run's own hypes come last."""
    if plans[0].lengths:
        write_stage_lengths(run, plans[0].lengths)
    for plan in plans:
        folder = plan.folder_in(run)
        with run_folder.write_errors_explained(run):
            folder.mkdir(exist_ok=True)
        if plan.splits.held_out:
            write_dataset(plan.splits.test, folder / HELD_OUT_FILE)
        write_history(folder, plan.splits.history)
        write_choices(folder, plan.choices)
        write_hypes(folder, plan.hypes)


def _train_stages(
    plans: Sequence[Plan], learner: Learner, state: State, run: Path | None, request: Request
) -> None:
    """Train the first plan from `learner` and `state`, and each later one from the one before."""
    cluster, origin = learner.cluster, request.started - state.seconds
    for previous, plan in zip([None, *plans], plans, strict=False):
        if plan.lengths and (previous or not state.step):
            seconds = cluster.largest(time.monotonic() - origin if run else 0)[0]
            state = state.next_stage(seconds)
        plan = plan.begun(state)
        if plan.lengths and not state.is_over:
            say(plan.describe_stage(previous))
        if previous:
            plan = plan.after(Path(previous.hypes.save_dir))
            learner = Learner(plan.hypes.step, cluster)
            initialise(learner, plan.hypes.data.classes)
        if not state.is_over:
            state = _train(plan, learner, state, run, origin + state.seconds, request.profile)


def _train(
    plan: Plan, learner: Learner, state: State, run: Path | None, started: float, profile: bool
) -> State:
    """Hand each part its settings, run the loop, and return where it and the logs ended.

    Only the chief has a `run` folder. `started` is the `time.monotonic` of `state.seconds`.
    """
    hypes, splits, sampling = plan.hypes, plan.splits, plan.hypes.sampling
    cache, recorder = ViewCache(sampling), None
    crops = Samples(splits.train, sampling, "train", cache)
    precomputed = precomputer(learner.network, hypes.step, crops, sampling.cache_mb)
    if run:
        folder = plan.folder_in(run)
        write_hypes(folder, hypes)
        summaries = Summaries(run, state.part(Logs), state.step)
        validator = Validator(learner.network, plan.validation(state), cache, precomputed.tokens)
        test = Samples(splits.test, sampling, "test", cache, Precomputer(precomputed.tokens))
        recorder = Recorder(
            folder,
            summaries,
            learner,
            validator,
            test,
            sampling,
            hypes.logging,
            state,
            splits.train,
        )
    train = Samples(splits.train, sampling, "train", cache, precomputed)
    loop = Loop(learner, recorder, train, sampling, hypes.solver, hypes.logging, state, started)
    with _resume_advised(run, loop) if run else nullcontext():
        loop.run(profile)
        if not plan.is_last and (signal := learner.cluster.largest(loop.stop.number)[0]):
            raise Interrupted(int(signal))  # it came with the stage's last step
    if recorder is None:
        return State.of(loop.position)
    if plan.is_last:
        _say_result(loop, recorder, splits)
    return State.of(loop.position, summaries.snapshot())


@contextmanager
def _resume_advised(run: Path, loop: Loop) -> Iterator[None]:
    resume = command_line("tensorbox", "train", "--resume", _shown(run))
    try:
        yield
    except Interrupted:
        say(f"Stopped and saved at step {loop.position.step}. To go on:\n  {resume}")
        raise
    except TensorBoxError as error:
        if not any(map(list_checkpoints, checkpoint_folders(run))):
            raise
        raise TensorBoxError(f"{error} Then go on with: {resume}") from error


def _say_result(loop: Loop, recorder: Recorder, splits: Splits) -> None:
    run, end, image = _shown(recorder.folder), loop.position, splits.test.annotations[0]
    waited = f" The steps waited {loop.pace.waiting_share:.1%} of their time for data."
    say(
        f"\nTraining {end.ended} at step {end.step}, after {loop.clock.seconds:.0f} s."
        + ("" if is_terminal() else waited)
    )
    minutes, needed = loop.solver.max_minutes, loop.solver.least_steps
    if end.step < needed:
        longer = ["--max_iter", str(needed)]
    elif minutes:
        longer = ["--max_minutes", f"{2 * minutes:g}"]
    else:
        longer = ["--max_iter", str(max(2 * end.step, 1000))]
    extend = command_line("tensorbox", "train", "--resume", run, *longer)
    lines = [*closing_lines(recorder.validations, splits, end.samples - end.first_sample, extend)]
    if end.step < needed:
        cure = "" if any(extend in line for line in lines) else f" For the rest: {extend}"
        say(f"That is short of the {needed:,} steps that this network needs.{cure}")
    say("\n".join(lines))
    evaluate = command_line("tensorbox", "evaluate", "--weights", run, "--out", run / "scores")
    example = _shown(image.cut_from or image.path)
    predict = command_line(
        "tensorbox", "predict", example, "--weights", run, "--out", run / "found"
    )
    say(f"Next:\n  {evaluate}\n  {predict}")


def _shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
