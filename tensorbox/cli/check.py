"""`tensorbox check`: everything that is wrong with a data set, at once."""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tensorbox.cli.flags import Once
from tensorbox.cli.label_flags import add_label_arguments, reading_keys
from tensorbox.console import count, say
from tensorbox.errors import TensorBoxError

if TYPE_CHECKING:
    from tensorbox.annotations import Dataset, Problem

_DEFAULT_OUT = Path("output", "check")
_PRINTED_PER_KIND = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", help="a label file or a data set's folder")
    add("--test_boxes", metavar="PATH", action=Once, help="a test set to check beside it")
    add_label_arguments(parser)
    add("--hypes", metavar="FILE_OR_NAME", help="those you will train with (default: as for train)")
    add("--set", metavar="KEY=VALUE", action="append", default=[], help="change a key; repeatable")
    add("--out", metavar="DIR", type=Path, help=f"folder for the report (default: {_DEFAULT_OUT})")


def run(options: argparse.Namespace) -> int:
    from tensorbox.data.check import class_counts
    from tensorbox.data.description import description_lines
    from tensorbox.data.review import review
    from tensorbox.feed.contact_sheet import contact_sheet
    from tensorbox.hypes.loading import DEFAULT_HYPES, load_hypes
    from tensorbox.media.drawing import save_image
    from tensorbox.plan.coverage import coverage_lines
    from tensorbox.plan.derive import derive_settings

    hypes_name = options.hypes or DEFAULT_HYPES
    given = load_hypes(hypes_name, _overrides(options))
    found = review(given.data)
    is_unread = not any(each.annotations for each in found.sets.values())
    if is_unread and len(found.problems) == 1 and found.problems[0].fatal:
        raise TensorBoxError(str(found.problems[0]))  # there is nothing else to report
    train, hypes = found.train, given
    figures = [*description_lines(found.sets), ""]
    if class_counts(train):
        hypes, derived = derive_settings(given, train)
        figures += [f"With the hypes {hypes_name}:", *derived]
        figures += [*coverage_lines(train, given, hypes), ""]

    errors = sum(problem.fatal for problem in found.problems)
    verdict = f"{count(errors, 'error')}, {count(len(found.problems) - errors, 'warning')}."
    for line in [*figures, *_problem_lines(found.problems, _PRINTED_PER_KIND), verdict]:
        say(line)

    out = options.out or _default_out(found.sets.values())
    out.mkdir(parents=True, exist_ok=True)
    report, sheet = out / "report.txt", out / "contact_sheet.jpg"
    lines = [*figures, *_problem_lines(found.problems, None), verdict, ""]
    report.write_text("\n".join(lines), encoding="utf-8", errors="backslashreplace")
    say(f"Report: {report}")
    sheet.unlink(missing_ok=True)  # never leave another data set's sheet beside this report
    if train.annotations:
        save_image(contact_sheet(train, hypes.sampling), sheet)
        say(f"Contact sheet: {sheet}")
    return 1 if errors else 0


def _overrides(options: argparse.Namespace) -> dict[str, object]:
    from tensorbox.hypes.loading import parse_assignments

    if not options.path:
        raise TensorBoxError("PATH is empty. Give a label file or a data set's folder.")
    overrides = parse_assignments(options.set) | {"data.train_idl": options.path}
    overrides.setdefault("data.more_train_idl", [])
    overrides |= {f"data.{key}": value for key, value in reading_keys(options).items()}
    if options.test_boxes:
        overrides["data.test_idl"] = options.test_boxes
    return overrides


def _problem_lines(problems: Sequence["Problem"], most: int | None) -> Iterator[str]:
    groups = defaultdict(list)
    for problem in problems:
        groups[problem.fatal, problem.kind].append(problem)
    for (fatal, kind), group in sorted(groups.items()):  # errors last, where they are seen
        yield f"{'Error' if fatal else 'Warning'}: {count(len(group), kind)}"
        yield from (f"  {problem}" for problem in group[:most])
        if most and len(group) > most:
            yield f"  ... and {len(group) - most:,} more, in the report."
        yield ""


def _default_out(datasets: Iterable["Dataset"]) -> Path:
    """`output/check`, or a temporary folder where that would be inside the data set."""
    folders = set()
    for dataset in datasets:
        folders.add(dataset.source if dataset.source.is_dir() else dataset.source.parent)
        folders |= {annotation.path.parent for annotation in dataset.annotations}
    if any(_DEFAULT_OUT.resolve().is_relative_to(folder.resolve()) for folder in folders):
        return Path(tempfile.mkdtemp(prefix="tensorbox-check-"))
    return _DEFAULT_OUT
