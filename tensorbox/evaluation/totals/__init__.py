"""`tensorbox total`: a count of photos, corrected by a checked random sample, with its interval."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tensorbox.console import command_line, count, say
from tensorbox.data.history import History
from tensorbox.data.identity import identify
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.totals.estimate import Total, estimate_total, photos_to_halve
from tensorbox.evaluation.totals.survey import Counts, Survey
from tensorbox.evaluation.totals.unusual import unlike_photos, unsure_photos
from tensorbox.evaluation.truth import Reading
from tensorbox.system.files import replacing
from tensorbox.system.outputs import SUMMARY, is_from_count

SAMPLE, LOOK = "sample.txt", "look.txt"
FEWEST_CHECKED = 3
_MOST_LISTED, _MOST_PRINTED = 20, 5  # of each kind of photo that deserves a look


def draw_sample(survey: Survey, size: int, out: Path) -> None:
    """Write the list of photos to check, and print the commands that follow."""
    sample, predictions = survey.paths[:size], survey.found.source
    _write_lines(out / SAMPLE, sample)
    say(
        f"Drew {len(sample):,} of the {count(len(survey.paths), 'photo')} at random: {out / SAMPLE}"
    )
    label = "label", survey.folder, "--only", out / SAMPLE, "--predictions", predictions
    total = "total", "--predictions", predictions, "--checked", survey.folder, "--out", out
    cut = [] if survey.min_conf is None else ["--min_conf", survey.min_conf]
    say(f"Correct the boxes of every one of them:\n  {command_line('tensorbox', *label)}")
    say(f"Then get the total:\n  {command_line('tensorbox', *total, *cut)}")


def report_total(survey: Survey, labels: str | Path, reading: Reading, out: Path) -> None:
    """Print each class's total with its cautions, and write the files."""
    if is_from_count(out / SUMMARY):
        raise TensorBoxError(f"{out} holds the results of `tensorbox count`. Give another --out.")
    listed = (out / SAMPLE).read_bytes().splitlines() if (out / SAMPLE).is_file() else []
    drawn = sum(1 for line in listed if line.strip())
    counts = Counts.of(survey, labels, reading, drawn)
    photos, checked = len(counts.is_checked), int(counts.is_checked.sum())
    if checked < min(FEWEST_CHECKED, photos):
        raise TensorBoxError(
            f"the labels cover only {checked} of the {count(photos, 'photo')} in "
            f"{survey.found.source}. Check {FEWEST_CHECKED} at least: --sample 20 draws some."
        )
    in_sample, cautions = _sample_among(counts.is_checked, drawn)
    known = counts.true[counts.is_checked & ~in_sample].sum(axis=0).tolist()

    say(f"{count(photos, 'photo')}, of which {checked:,} are checked.")
    classes = {}
    for name, counted, true, more in zip(
        counts.classes, counts.counted.T, counts.true.T, known, strict=True
    ):
        ends = estimate_total(counted[in_sample], true[in_sample], counted[~counts.is_checked])
        total = Total(*(round(more + each, 1) for each in ends))
        classes[name] = {"counted": int(counted.sum()), **total._asdict()}
        say(
            f"{name}: {total.estimate:,.0f} (95% interval {np.floor(total.low):,.0f} to "
            f"{np.ceil(total.high):,.0f}); the model alone said {counted.sum():,}"
        )
    summary = {"images": photos, "checked": checked, "classes": classes}
    _write_lines(out / SUMMARY, [json.dumps(summary, indent=2)])
    if not classes:
        say("Neither the model nor the checked photos have any object.")
    elif checked < photos:
        size = int(in_sample.sum())
        more = photos_to_halve(size, size + photos - checked)
        say(f"About {count(more, 'more photo')} would halve the intervals: --sample {size + more}")

    history = survey.history()
    paths = [path for path, used in zip(survey.paths, in_sample, strict=True) if used]
    if checked < photos and (trained := history.trained_among(identify(paths))):
        cautions.append(
            f"The model was trained on {len(trained):,} of the checked photos, such as "
            f"{trained[0].name}. It errs less on those, so the interval may be too narrow."
        )
    for sentence in cautions:
        say(f"Caution: {sentence}")
    if checked < photos:
        _list_unusual(survey, counts.is_checked, history, out)


def _sample_among(is_checked: np.ndarray, drawn: int) -> tuple[np.ndarray, list[str]]:
    """Which photos speak for the unchecked ones, and cautions. `drawn` were listed for checking.

    Photos that were checked beside the sample speak only for themselves.
    """
    size = min(max(drawn, int(np.cumprod(is_checked).sum())), len(is_checked))
    in_sample = is_checked & (np.arange(len(is_checked)) < size)
    enough = max(FEWEST_CHECKED, drawn or is_checked.sum() / 2)  # a few may be there by chance
    if is_checked.all() or in_sample.sum() == size >= min(enough, len(is_checked)):
        return in_sample, []
    if drawn and in_sample.sum() >= max(size / 2, FEWEST_CHECKED):
        return in_sample, [
            f"Only {in_sample.sum():,} of the {size:,} photos of the random sample are checked. If "
            "the others are fuller, emptier or harder, the total is off. An empty photo must be "
            "confirmed too."
        ]
    return is_checked, [
        "The checked photos are not the random sample, so the interval holds only if they are "
        "typical of the rest. --sample 20 draws one."
    ]


def _list_unusual(survey: Survey, is_checked: np.ndarray, history: History, out: Path) -> None:
    unchecked = [path for path, done in zip(survey.paths, is_checked, strict=True) if not done]
    unlike = unlike_photos(unchecked, [Path(image.path) for image in history.trained])
    if unlike is None:
        say(
            "The model's training images are not at hand, so the photos are not compared with them."
        )
    wanted = set(unchecked)
    unsure = {path: why for path, why in unsure_photos(survey.found).items() if path in wanted}
    kinds = {"Unlike the training images": unlike or {}, "The model is unsure of": unsure}
    for title, reasons in kinds.items():
        if reasons:
            say(f"{title}: {count(len(reasons), 'unchecked photo')}, such as")
        for path in list(reasons)[:_MOST_PRINTED]:
            say(f"  {path.relative_to(survey.folder)}: {reasons[path]}")
    listed = dict.fromkeys(path for each in kinds.values() for path in list(each)[:_MOST_LISTED])
    _write_lines(out / LOOK, listed)
    if listed:
        say(f"{out / LOOK} lists the {count(len(listed), 'photo')} that most deserve a look.")


def _write_lines(path: Path, lines: Iterable[object]) -> None:
    with replacing(path) as partial:
        text = "".join(f"{line}\n" for line in lines)
        partial.write_text(text, encoding="utf-8", errors="surrogateescape")
