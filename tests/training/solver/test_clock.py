import pytest

from tensorbox.hypes.sections import Solver
from tensorbox.runs.state import Position, State
from tensorbox.training.solver import clock

OPEN = Solver(least_steps=1000, least_minutes=5)


@pytest.fixture
def now(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr(clock.time, "monotonic", lambda: seconds[0])
    return seconds


def simulate(solver, position, step_seconds, now, until=1):
    """Take steps of equal length. Returns the progress after each, and the forecasts by second."""
    timer, pace, path, said = clock.Clock(solver, position, 10, now[0]), clock.Pace(), [], {}
    while position.progress < until:
        now[0] += step_seconds
        position.step += 1
        pace.add(4, step_seconds, 0)
        assert timer.counted_progress <= timer.progress  # or other workers would run ahead
        position.progress, position.seconds = timer.progress, timer.seconds
        path.append(position.progress)
        if line := timer.forecast(pace, 4):
            said[now[0]] = line
    return path, said


@pytest.mark.parametrize(
    ("step_seconds", "steps", "words"),
    [(0.125, 297 * 8, "5 more minutes. "), (0.75, 1000, "12 more minutes, for the 1,000 steps")],
)
def test_an_open_run_lasts_the_longer_of_its_steps_and_minutes(step_seconds, steps, words, now):
    path, said = simulate(OPEN, Position(), step_seconds, now)
    assert path == pytest.approx([(n + 1) / steps for n in range(steps)])
    assert list(said) == [3] and words in said[3]


@pytest.mark.parametrize(
    ("keys", "steps"),
    [({"max_minutes": 1}, 57), ({"max_iter": 20}, 20), ({"max_iter": 1500}, 1500)],
)
def test_a_given_length_is_obeyed(keys, steps, now):
    path, said = simulate(OPEN.model_copy(update=keys), Position(), 1, now)
    assert (len(path), said) == (steps, {})


@pytest.mark.parametrize(("later", "end"), [(1, 1000), (0.125, 100 + 197 * 8)])
def test_an_open_run_resumes_on_a_machine_of_another_speed(later, end, now):
    position = Position()
    simulate(OPEN, position, 1, now, until=0.1)
    now[0] += 1e4
    path, _ = simulate(OPEN, position, later, now)
    assert position.step == end and path == sorted(path) and 0.1 < path[0] < 0.11


def test_an_open_stage_counts_from_its_own_start(now):
    position = State(step=5000).next_stage(seconds=900).part(Position)
    assert len(simulate(OPEN, position, 1, now)[0]) == 1000


def test_more_least_steps_reopen_a_finished_run():
    done = State(
        step=1000, seconds=900, progress=1, ended="finished", length=clock.run_length(OPEN)
    )
    assert clock.with_length(done, OPEN, 10).ended
    longer = clock.with_length(done, OPEN.model_copy(update={"least_steps": 4000}), 10)
    assert (longer.ended, longer.progress) == ("", 0.25)


def test_a_forecast_expects_the_wait_for_images_only_until_all_are_cached(now):
    timer = clock.Clock(OPEN.model_copy(update={"least_steps": 6000}), Position(), 620, started=0)
    pace = clock.Pace(images=20, seconds=4.5, waited=4)  # 600 s of steps, and 120 s of waiting
    assert "about 12 more minutes" in timer.forecast(pace, step_size=4)


def test_a_resumed_time_budget_spreads_the_rest_of_the_schedule_over_the_time_left(now):
    now[0] = 1010  # the command started at 1000, and 200 s had been used before
    state = State(seconds=200, progress=0.6)
    timer = clock.Clock(Solver(max_minutes=5), state, images=1, started=1000)
    assert (timer.seconds, timer.progress) == (210, 0.6)
    now[0] = 1050
    assert 0.75 < timer.progress < 0.8
    now[0] = 1098
    assert timer.progress == 1


def test_a_length_in_epochs():
    state = State(step=10, samples=150)
    assert clock.Clock(Solver(max_epochs=4), state, 50, started=0).progress == 0.75
