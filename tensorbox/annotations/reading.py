"""Read a file or a folder in any format."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.dataset import Dataset
from tensorbox.annotations.files import encoding_of, read_bytes
from tensorbox.annotations.format import Format, LabelFile
from tensorbox.annotations.formats import tensorbox_json, tfrecord
from tensorbox.annotations.locating import absolute_path
from tensorbox.annotations.problems import Problem, Unreadable, report
from tensorbox.annotations.recognising import NoLabels, label_files_in, name_and_variant, recognise
from tensorbox.annotations.unpacking import is_zip, unpacked_archive
from tensorbox.errors import did_you_mean
from tensorbox.media.images import IMAGE_SUFFIXES
from tensorbox.system.folders import walk_files


def read_dataset(
    path: str | Path,
    problems: list[Problem] | None = None,
    *,
    label_format: str = "",
    skip_unlabelled: bool = False,
    truth: Dataset | None = None,
) -> Dataset:
    """Read a label file, a folder or a zip archive in any format, with all its splits.

    Args:
        problems: Without this list, it prints one counted warning for each kind of flaw and raises
            at the first error. With it, it appends them all and reads on where it can.
        label_format: The format to read where several fit, such as 'mot' or 'yolo:pose'.
        skip_unlabelled: Leave out YOLO's images that have no label file.
        truth: The labels whose ids a COCO results list uses.
    """
    source = absolute_path(path)
    builder = Builder(source, read_on=problems is not None)
    builder.skip_unlabelled, builder.truth = skip_unlabelled, truth
    named, variant = name_and_variant(label_format)
    title = ""
    with _without_garbage_collection():
        with builder.at(source):
            format, files = _label_files(source, named, builder)
            if format.name == named:
                builder.variant = variant
            elif named and format != tensorbox_json.FORMAT:  # in which runs keep their test sets
                message = f"it is not '{named}', and is read as {format.title}."
                builder.warn("other format", source, message)
            format.read(files, builder)
            title = format.title
        dataset = builder.build(source, title)
    _doubt_guessed_names(dataset, builder)
    report(builder.problems, problems)
    return dataset


def _label_files(source: Path, named: str, builder: Builder) -> tuple[Format, list[LabelFile]]:
    if source.is_dir():
        try:
            return label_files_in(source, named, builder)
        except NoLabels:
            archives = [file for file in walk_files(source, 0) if file.suffix.lower() == ".zip"]
            if len(archives) != 1:
                raise
            source = archives[0]
    if source.is_file() and is_zip(source):
        builder.files[source] = None
        builder.source = unpacked_archive(source)
        builder.finder.last_resort.append(source.parent)  # many exports hold only the labels
        try:
            return label_files_in(builder.source, named, builder)
        except NoLabels as error:
            raise Unreadable(
                source, error.problem.message.replace("folder", "archive", 1)
            ) from None
    if source.is_file():
        return recognise(source, named), [(source, None)]
    if source.exists():
        raise Unreadable(source, "it is neither a file nor a folder. Save the labels to a file.")
    if shards := tfrecord.shards_of(source):
        return tfrecord.FORMAT, [(shard, None) for shard in shards]
    hint = did_you_mean(source.name, [path.name for path in source.parent.glob("*")])
    raise Unreadable(source, f"no such file or folder.{hint or ' Check the path.'}")


def _doubt_guessed_names(dataset: Dataset, builder: Builder) -> None:
    """A few words are too little to be sure of a code page, so the user gets to see the result."""
    name = next((name for name in dataset.classes if not name.isascii()), None)
    labels = (file for file in dataset.files if file.suffix.lower() not in IMAGE_SUFFIXES)
    for file in islice(labels, 100 if name and dataset.format != tfrecord.FORMAT.title else 0):
        with suppress(Unreadable):
            if not (code_page := encoding_of(read_bytes(file))).startswith("utf"):
                message = f"read as {code_page}, a class is '{name}'. If not, save it as UTF-8."
                builder.warn("guessed encoding", file, message)
                return


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Parsing makes millions of objects and no cycles, so collections would only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
