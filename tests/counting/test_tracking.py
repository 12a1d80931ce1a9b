"""Both passes of the tracker, on simulated scenes whose truth is known."""

import pickle

import numpy as np
import pytest

from tensorbox.counting.tracking import LiveTracker, Tracker, choose_threshold
from tensorbox.counting.tracking.motion import PLACE, Motion
from tensorbox.counting.tracking.sightings import Box
from tensorbox.counting.tracking.threshold import otsu_split
from tensorbox.inference import Detections

RATES = [2, 7, 25, 60]


def film(scene, seconds, rate, noise=1.0):
    """Each frame's time and boxes. `scene(t)` lists (x, y[, score[, label]]) of 40 x 80 boxes."""
    random = np.random.default_rng(0)
    for time in np.arange(round(seconds * rate)) / rate:
        rows = np.reshape([(*each, *(0.9, 0)[len(each) - 2 :]) for each in scene(time)], (-1, 4))
        boxes = np.tile(rows[:, :2], 2) + np.array([-20, -40, 20, 40])
        boxes += random.normal(0, noise, boxes.shape)
        yield time, Detections(boxes, rows[:, 2], rows[:, 3].astype(int), ("a", "b"))


def follow(frames, threshold=0.5, size=None):
    tracker = Tracker(threshold, size)
    for number, (time, found) in enumerate(frames):
        yield from tracker.add(number, time, found)
    yield from tracker.finish()


def paths(frames, **settings):
    """For each id, its rows of time, centre x, centre y and label."""
    rows = {}
    for tracks in follow(frames, **settings):
        for track, box, label in zip(tracks.ids, tracks.boxes, tracks.labels, strict=True):
            rows.setdefault(track, []).append([tracks.time, *(box[:2] + box[2:]) / 2, label])
    return {track: np.array(each) for track, each in rows.items()}


def square(x, size=50):
    return Box(x, 0, size, size, 1, 0, True, 0, 0)


def test_the_filter_is_the_textbook_kalman_filter(monkeypatch):
    monkeypatch.setattr("tensorbox.counting.tracking.motion.PLACE", PLACE._replace(turning=0))
    error, wander, push, _, start = (50 * np.array(PLACE)) ** 2
    belief, mean, covariance = (
        Motion.start(0, square(25)),
        np.array([25, 0]),
        np.diag([error, start]),
    )
    for dt, x in (0.1, 27), (0.3, 36), (0.04, 36), (1.0, 66):
        step = np.array([[1, dt], [0, 1]])
        noise = push * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
        mean = step @ mean
        covariance = step @ covariance @ step.T + noise + np.diag([wander * dt, 0])
        gain = covariance[:, 0] / (covariance[0, 0] + error)
        mean, covariance = mean + gain * (x - mean[0]), covariance - np.outer(gain, covariance[0])
        belief = belief.at(belief.time + dt)
        belief.correct(square(x))
    ours = [belief.x, belief.vx, *(50**2 * np.array(belief.place))]
    assert ours == pytest.approx([*mean, *covariance[0], covariance[1, 1]])


def test_what_comes_nearer_is_expected_where_a_pinhole_camera_would_see_it():
    belief = Motion.start(0, square(900 * 2 / 10, 900 / 10))  # 1 m wide, 2 m aside and 10 m away
    belief.growth, belief.vx = 4 / 10, belief.x * 4 / 10  # at 4 m a second
    later = belief.at(1.0)
    assert (later.x, later.width) == pytest.approx((900 * 2 / 6, 900 / 6))


@pytest.mark.parametrize("rate", RATES)
def test_two_who_pass_each_other_keep_their_ids_through_an_occlusion(rate):
    def scene(t):
        return [(50 + 50 * t, 100)] + ([] if 3 < t < 5 else [(450 - 50 * t, 104)])

    found = paths(film(scene, 8, rate))
    assert list(found) == [1, 2]
    for rows, start, speed in (found[1], 50, 50), (found[2], 450, -50):
        assert rows[:, 0] == pytest.approx(np.arange(8 * rate) / rate)  # the gap is filled
        assert rows[:, 1] == pytest.approx(start + speed * rows[:, 0], abs=3)


@pytest.mark.parametrize("rate", [7, 25, 60])
@pytest.mark.parametrize("step", [3, 15, 30, 50])
def test_a_fast_object_that_bounces_stays_one_track(rate, step):
    def scene(t):
        return [(50 + step * rate * (1.5 - abs(t - 1.5)), 100)]

    (rows,) = paths(film(scene, 3, rate)).values()
    assert rows[:, 1] == pytest.approx([scene(t)[0][0] for t in np.arange(3 * rate) / rate], abs=11)


@pytest.mark.parametrize("rate", [0.1, 1])
def test_a_time_lapse_is_followed_frame_by_frame(rate):
    found = paths(film(lambda t: [(50 + 15 * t * rate, 100), (400, 300)], 12 / rate, rate))
    assert [len(rows) for rows in found.values()] == [12, 12]


@pytest.mark.parametrize("step", [5, 100])
def test_a_live_source_has_its_ids_from_the_third_frame(step):
    tracker = LiveTracker(0.5, None)
    frames = film(lambda t: [(50 + 10 * step * t, 100), (2000 - 10 * step * t, 400)], 1, 10)
    found = [tracker.update(number, *frame) for number, frame in enumerate(frames)]
    assert [len(each.ids) for each in found] == [0, 0] + [2] * 8
    assert all(each.boxes[0, 1] < 100 for each in found[2:])


def test_a_standing_object_that_is_slowly_covered_and_uncovered_keeps_its_id():
    def frames():
        for time in np.arange(200) / 10:
            visible = 100 * np.clip(abs(time - 10) * 2 - 7, 0, 1)  # none from 6.5 s to 13.5 s
            boxes = np.array([[200, 200, 200 + visible, 260]])[: int(visible > 30)]
            yield time, Detections(boxes, np.ones(len(boxes)), np.zeros(len(boxes), int), ("a",))

    assert [len(rows) for rows in paths(frames()).values()] == [200]


def test_one_that_slowly_leaves_the_view_is_not_awaited_there():
    def frames():
        for time in np.arange(200) / 10:
            right = 50 * abs(time - 10) - 150  # the view is empty from 7 s to 13 s
            boxes = np.array([[max(right - 100, 0), 200, right, 260]])[: int(right > 4)]
            yield time, Detections(boxes, np.ones(len(boxes)), np.zeros(len(boxes), int), ("a",))

    assert len(paths(frames(), size=(640, 480))) == 2


def test_each_class_has_its_own_threshold():
    frames = film(lambda t: [(100, 100, 0.4, 0), (300, 100, 0.4, 1)], 2, 10)
    assert [rows[0, 3] for rows in paths(frames, threshold=(0.5, 0.3)).values()] == [1]


def test_two_names_for_one_box_are_one_object():
    frames = film(lambda t: [(100 + 30 * t, 100, 0.8, 0), (100 + 30 * t, 100, 0.9, 1)], 2, 10, 0.2)
    assert [rows[0, 3] for rows in paths(frames).values()] == [1]


def test_weak_boxes_continue_a_track_but_never_begin_one():
    found = paths(
        film(lambda t: [(50 + 30 * t, 100, 0.9 if t < 1 else 0.3), (400, 300, 0.3)], 6, 10)
    )
    assert [(len(rows), round(rows[-1, 2], -1)) for rows in found.values()] == [(60, 100)]


@pytest.mark.parametrize(("score", "tracks"), [(0.3, 1), (0.55, 2), (0.85, 2)])
def test_an_overlapping_box_is_another_object_only_if_it_is_confident(score, tracks):
    def scene(t):  # the two boxes have an IoU of 0.6
        return [(50 + 30 * t, 100, 0.9), (60 + 30 * t, 100, 0.85 if t < 0.1 else score)]

    assert [len(rows) for rows in paths(film(scene, 5, 10)).values()] == [50] * tracks


@pytest.mark.parametrize("rate", RATES)
def test_a_flicker_is_no_track(rate):
    assert paths(film(lambda t: [(100, 100)] if 1 <= t < 1.1 else [], 5, rate)) == {}


@pytest.mark.parametrize("start", [260, 420])  # where the other vanished, and would be by now
def test_a_newcomer_does_not_inherit_the_id_of_one_who_went_the_other_way(start):
    def scene(t):
        return [(100 + 80 * t, 100)] if t < 2 else [(start - 80 * (t - 4), 100)] if t > 4 else []

    assert len(paths(film(scene, 6, 25))) == 2


@pytest.mark.parametrize("rate", [0.1, 2])
def test_on_a_slow_camera_one_who_is_hidden_does_not_take_the_box_of_one_in_front(rate):
    def frames():
        for number in range(12):
            behind = [] if 6 <= number < 9 else [[80, 160, 120, 240]]
            in_front = [[20 * number - 42, 136, 20 * number + 22, 264]] if number >= 6 else []
            boxes = np.array(behind + in_front, float)
            labels = np.zeros(len(boxes), int)
            yield number / rate, Detections(boxes, np.ones(len(boxes)), labels, ("a",))

    standing, walking = paths(frames()).values()
    assert standing[:, 1] == pytest.approx([100] * 12)
    assert walking[:, 1] == pytest.approx(range(110, 230, 20))


@pytest.mark.parametrize("rate", [2, 4])
def test_on_a_slow_camera_a_track_begins_with_the_box_before_an_occlusion(rate):
    frames = film(lambda t: [] if 0 < t < 1.7 else [(100 + 100 * t, 200)], 6, rate, noise=0)
    (rows,) = paths(frames).values()
    assert rows[:, 1] == pytest.approx(100 + 100 * np.arange(6 * rate) / rate)


def test_a_track_has_the_class_that_it_mostly_had():
    frames = film(lambda t: [(50 + 30 * t, 100, 0.9, round(10 * t) % 5 != 0)], 6, 10)
    (rows,) = paths(frames).values()
    assert rows[:, 3].tolist() == [1] * 60


@pytest.mark.slow
def test_a_crowd_keeps_its_ids():
    random = np.random.default_rng(1)
    starts, speeds = random.uniform(500, 3000, (300, 2)), random.normal(0, 40, (300, 2))

    def scene(t):
        return random.permutation((starts + speeds * t)[random.random(300) > 0.1])

    found = paths(film(scene, 5, 10, noise=2))
    places = starts + speeds * np.arange(50)[:, None, None] / 10  # [frames, objects, 2]
    whole = sum(
        len(rows) > 45
        and np.abs(places[(10 * rows[:, 0]).round().astype(int)] - rows[:, None, 1:3])
        .max(axis=(0, 2))
        .min()
        < 15
        for rows in found.values()
    )
    assert (whole > 285, len(found) < 310) == (True, True)


@pytest.mark.parametrize("seed", range(5))
def test_any_boxes_at_any_times_give_every_frame_back_once(seed):
    random = np.random.default_rng(seed)
    times = np.cumsum(random.choice([0.001, 0.04, 0.04, 0.04, 0.3, 4], 120))
    frames = []
    for time, number in zip(times, random.integers(0, 8, len(times)), strict=True):
        corners = random.uniform(0, 60, (number, 2))
        boxes = np.hstack([corners, corners + random.choice([-5, 0, 30, 40, 40], (number, 2))])
        labels = random.integers(0, 2, number)
        frames.append((time, Detections(boxes, random.random(number), labels, ("a", "b"))))
    with np.errstate(all="raise", under="ignore"):
        finished = list(follow(frames))
    assert [(each.number, each.time) for each in finished] == list(enumerate(times))
    assert all((np.diff(each.ids) > 0).all() for each in finished)
    assert all((each.boxes[:, 2:] > each.boxes[:, :2]).all() for each in finished)
    ids = np.unique(np.concatenate([each.ids for each in finished]))
    assert ids.tolist() == list(range(1, len(ids) + 1))
    for track in ids:  # none comes back after it has ended
        assert (np.diff([each.number for each in finished if track in each.ids]) == 1).all()


def test_ended_tracks_are_forgotten():
    def scene(t):  # every three seconds, ten objects come that are hidden for a while
        return [] if 0.6 < t % 3 < 1.1 else [(100 * n + 30 * t, 300 * (t // 3)) for n in range(10)]

    tracker, sizes = Tracker(0.5, None), []
    for number, frame in enumerate(film(scene, 61, 5, noise=0)):
        tracker.add(number, *frame)
        if number in (150, 300):
            sizes.append(len(pickle.dumps(tracker)))
    assert sizes[1] < 1.1 * sizes[0]


def test_otsus_split_has_the_least_variance_within_groups():
    scores = np.random.default_rng(0).beta(0.5, 0.7, 200).round(2)

    def within(split):
        return sum(len(g) * g.var() for g in (scores[scores < split], scores[scores >= split]))

    assert otsu_split(scores) == min(np.unique(scores)[1:], key=within)


@pytest.mark.parametrize("rescale", [lambda s: s, lambda s: 100 * s, lambda s: 3 * s - 4])
def test_the_chosen_threshold_leaves_out_clutter_but_not_faint_objects(rescale):
    random = np.random.default_rng(0)

    def objects(t):
        return [(50 + 30 * t, 100, rescale(0.95)), (50 + 30 * t, 300, rescale(0.6))]

    def cluttered(t):
        return [objects(t)[0], (*random.uniform(0, 2000, 2), rescale(random.uniform(0.5, 0.7)))]

    assert choose_threshold(film(objects, 4, 10)) == rescale(0.6)
    assert choose_threshold(film(cluttered, 4, 10)) == rescale(0.95)
