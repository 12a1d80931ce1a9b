"""Read a file or a folder in any format."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.dataset import Dataset
from tensorbox.annotations.fitting import fitted
from tensorbox.annotations.format import Format, LabelFile
from tensorbox.annotations.formats import label_store, tensorbox_json, tfrecord
from tensorbox.annotations.ground import with_labelled_ground
from tensorbox.annotations.locating import absolute_path
from tensorbox.annotations.merging import overridden
from tensorbox.annotations.points import PointSize
from tensorbox.annotations.problems import Problem, Unreadable, report
from tensorbox.annotations.recognising import (
    FOLDER_DEPTH,
    NoLabels,
    label_files_in,
    name_and_variant,
    recognise,
)
from tensorbox.annotations.splits import split_named
from tensorbox.annotations.unpacking import is_zip, unpacked_archive
from tensorbox.errors import did_you_mean
from tensorbox.system.folders import walk_files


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
    confirmed = _confirmed_stores(source) if named in ("", label_store.FORMAT.name) else []

    def read(stores: list[LabelFile]) -> Dataset:
        builder = Builder(source, read_on=problems is not None)
        builder.point_size, builder.truth = PointSize(point_size) if point_size else None, truth
        builder.raster, builder.plots_file = (
            absolute_path(p) if p else None for p in (raster, plots)
        )
        # Where someone is still labelling, an image without labels is one that is yet to come.
        builder.skip_unlabelled = True if confirmed else skip_unlabelled
        title = ""
        with builder.at(source), suppress(*[NoLabels] * bool(confirmed)):
            if stores:
                format, files = label_store.FORMAT, stores
            elif confirmed:
                format, files = label_files_in(source, named, builder, only_users=True)
            else:
                format, files = _label_files(source, named, builder)
            if format.name == named:
                builder.variant = variant
            elif named and format != tensorbox_json.FORMAT:  # in which runs keep their test sets
                message = f"it is not '{named}', and is read as {format.title}."
                builder.warn("other format", source, message)
            format.read(files, builder)
            title = format.title
        dataset = builder.build(source, title)
        found.extend(builder.problems)
        dataset = fitted(dataset, found, skip_bad_images, builder.drawn_upright)
        return with_labelled_ground(dataset, builder.plots_file, builder.outlined, found)

    with _without_garbage_collection():
        dataset = read(confirmed)
        if confirmed and not named and (others := read([])).annotations:
            names = {each.path.name for each in others.annotations}  # these are used after all
            found[:] = [
                each
                for each in found
                if each.kind != "unconfirmed image"
                or Path(each.place.rpartition(", image ")[2]).name not in names
            ]
            dataset = overridden(others, dataset, found)
    report(found, problems)
    return dataset


def _confirmed_stores(source: Path) -> list[LabelFile]:
    """The files of `tensorbox label` in a folder and below it that have confirmed images."""
    files = walk_files(source, FOLDER_DEPTH) if source.is_dir() else ()
    stores = (file for file in files if file.name == label_store.STORE_NAME)
    return [
        (store, split_named(store.relative_to(source).parts[:-1]))
        for store in filter(label_store.has_confirmed_images, stores)
    ]


def _label_files(source: Path, named: str, builder: Builder) -> tuple[Format, list[LabelFile]]:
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
