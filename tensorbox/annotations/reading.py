"""Read a file or a folder in any format."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorbox.annotations.assembling import assembled
from tensorbox.annotations.builder import Builder, LabelFile
from tensorbox.annotations.dataset import Dataset
from tensorbox.annotations.fitting import fitted
from tensorbox.annotations.format import Format
from tensorbox.annotations.formats import label_store, tensorbox_json, tfrecord
from tensorbox.annotations.ground import with_labelled_ground
from tensorbox.annotations.locating import absolute_path
from tensorbox.annotations.merging import overridden
from tensorbox.annotations.points import PointSize
from tensorbox.annotations.problems import Problem, Unreadable, report
from tensorbox.annotations.recognising import name_and_variant, recognise
from tensorbox.annotations.searching import FOLDER_DEPTH, NoLabels, SplitFile, label_files_in
from tensorbox.annotations.splits import split_named
from tensorbox.annotations.unpacking import is_zip, unpacked_archive
from tensorbox.errors import did_you_mean
from tensorbox.system.folders import walk_files

_Choice = Callable[[Path, str, Builder], tuple[Format, list[SplitFile]]]


def read_dataset(
    path: str | Path,
    problems: list[Problem] | None = None,
    *,
    label_format: str = "",
    point_size: str | float = "",
    raster: str | Path = "",
    plots: str | Path = "",
    skip_unlabelled: bool | None = None,
    skip_bad_images: bool = False,
    truth: Dataset | None = None,
) -> Dataset:
    """Read a label file, a folder or a zip archive in any format, with all its splits.

    Args:
        problems: Without this list, it prints one counted warning for each kind of flaw and raises
            at the first error. With it, it appends them all and reads on where it can.
        label_format: The format to read where several fit, such as 'mot' or 'yolo:pose'.
        point_size: The size of an object that a dot marks, in pixels or as '3m'.
        raster: The image that a layer of shapes lies on. By default it is the one beside it.
        plots: A layer of polygons that says which ground is labelled.
        skip_unlabelled: Whether to leave out the images that the labels do not say were looked
            at. By default, long runs of them are left out.
        skip_bad_images: Leave out the images that do not fit their labels, instead of refusing.
        truth: The labels whose ids a COCO results list uses.
    """
    source = absolute_path(path)
    named, variant = name_and_variant(label_format)
    found: list[Problem] = []

    def read(choose: _Choice, skip_unlabelled: bool | None) -> Dataset:
        builder, title = Builder(source, read_on=problems is not None), ""
        builder.truth = truth
        builder.point_size = PointSize(point_size) if point_size else None
        builder.raster = absolute_path(raster) if raster else None
        builder.plots_file = absolute_path(plots) if plots else None
        with builder.at(source):
            format, files = choose(source, named, builder)
            if format.name == named:
                builder.variant = variant
            elif named and format != tensorbox_json.FORMAT:  # in which runs keep their test sets
                message = f"it is not '{named}', and is read as {format.title}."
                builder.warn("other format", source, message)
            format.read([LabelFile(path, split, builder) for path, split in files])
            title = format.title
        dataset = assembled(builder, source, title, skip_unlabelled)
        dataset = fitted(dataset, builder.problems, skip_bad_images, builder.drawn_upright)
        dataset = with_labelled_ground(dataset, builder)
        found.extend(builder.problems)
        return dataset

    with _without_garbage_collection():
        stores = _confirmed_stores(source) if named in ("", label_store.FORMAT.name) else []
        if not stores:
            dataset = read(_label_files, skip_unlabelled)
        else:
            dataset = read(lambda *_: (label_store.FORMAT, stores), None)
            if not named:  # an image that the other files do not label is one that is yet to come
                dataset = overridden(read(_users_files, skip_unlabelled=True), dataset, found)
    report(found, problems)
    return dataset


def _confirmed_stores(source: Path) -> list[SplitFile]:
    """The files of `tensorbox label` in a folder and below it that have confirmed images."""
    files = walk_files(source, FOLDER_DEPTH) if source.is_dir() else ()
    stores = (file for file in files if file.name == label_store.STORE_NAME)
    return [
        (store, split_named(store.relative_to(source).parts[:-1]))
        for store in filter(label_store.has_confirmed_images, stores)
    ]


def _users_files(folder: Path, named: str, builder: Builder) -> tuple[Format, list[SplitFile]]:
    try:
        return label_files_in(folder, named, builder, only_users=True)
    except NoLabels:
        return tensorbox_json.FORMAT, []


def _label_files(source: Path, named: str, builder: Builder) -> tuple[Format, list[SplitFile]]:
    if source.is_dir():
        try:
            return label_files_in(source, named, builder)
        except NoLabels:
            if (store := source / label_store.STORE_NAME).is_file():
                return label_store.FORMAT, [(store, None)]  # its reader says what is lacking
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
            message = error.problem.message.replace("folder", "archive", 1)
            raise Unreadable(source, message) from None
    if source.is_file():
        return recognise(source, named), [(source, None)]
    if source.exists():
        raise Unreadable(source, "it is neither a file nor a folder. Save the labels to a file.")
    if shards := tfrecord.shards_of(source):
        return tfrecord.FORMAT, [(shard, None) for shard in shards]
    hint = did_you_mean(source.name, [path.name for path in source.parent.glob("*")])
    raise Unreadable(source, f"no such file or folder.{hint or ' Check the path.'}")


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Parsing makes millions of objects and little garbage, so collections would only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
