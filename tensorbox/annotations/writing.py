"""Write a data set in any format, and say what that format cannot carry."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tensorbox.annotations.dataset import UNNAMED, Annotation, Dataset
from tensorbox.annotations.exporting import is_labelled_unrotated, size_of
from tensorbox.annotations.format import Carried
from tensorbox.annotations.formats import ALL_FORMATS
from tensorbox.annotations.problems import refuse_lost_boxes
from tensorbox.console import count, warn
from tensorbox.errors import TensorBoxError, did_you_mean
from tensorbox.system.files import replacing
from tensorbox.system.folders import is_litter

_WRITERS = {each.name: (each.title, each.writer) for each in ALL_FORMATS if each.writer}
FORMATS = tuple(sorted(_WRITERS))  # the names of those that can be written
_BY_EXTENSION = ("idl", "al", "csv", "geojson", "gpkg")


def format_for(out: Path, format: str | None) -> str:
    """The format of that name; without a name, the one that `out`'s extension alone stands for."""
    if format is None:
        extension = out.name.lower().removesuffix(".gz").removesuffix(".bz2").rpartition(".")[2]
        return extension if "." in out.name and extension in _BY_EXTENSION else "tensorbox"
    name = format.lower()
    if name not in FORMATS:
        known = ", ".join(FORMATS)
        raise TensorBoxError(
            f"Unknown format '{format}'. Use {known}.{did_you_mean(name, FORMATS)}"
        )
    return name


def write_dataset(dataset: Dataset, out: Path, format: str = "tensorbox") -> None:
    """Write each image once. `out`, a folder for VOC and YOLO, appears whole or not at all."""
    out = Path(out)
    title, chosen = _WRITERS[format_for(out, format)]
    refuse_lost_boxes(dataset)
    dataset = replace(dataset, annotations=each_image_once(dataset))
    if chosen.is_folder:
        with _new_folder(out) as folder:
            chosen.write(dataset, folder)
    elif out.is_dir():
        raise TensorBoxError(f"{out} is a folder, and {title} is one file. Name a file.")
    else:
        chosen.write(dataset, out)
    if chosen.is_folder and (missing := sum(not a.path.is_file() for a in dataset.annotations)):
        warn(f"{out} has the labels of {count(missing, 'image')} that could not be found to copy.")
    for loss in _losses(dataset, chosen.carries):
        warn(f"{title} {loss}.")


def each_image_once(dataset: Dataset) -> tuple[Annotation, ...]:
    """An image that is in several splits stays in the first."""
    first: dict[tuple[Path, int | None], Annotation] = {}
    for annotation in dataset.annotations:
        first.setdefault((annotation.path, annotation.frame), annotation)
    return tuple(first.values())


@contextmanager
def _new_folder(out: Path) -> Iterator[Path]:
    out = out.resolve()
    if out.exists() and not (out.is_dir() and all(is_litter(p.name) for p in out.iterdir())):
        raise TensorBoxError(f"{out} exists already. Name a new or empty folder.")
    filled = out / ".filled" if out.exists() else out
    with replacing(filled) as partial:
        partial.mkdir()
        yield partial
    if filled != out:  # an existing folder stays, as it may be someone's working directory
        for path in list(filled.iterdir()):
            path.rename(out / path.name)
        filled.rmdir()


def _losses(dataset: Dataset, carries: tuple[Carried, ...]) -> Iterator[str]:
    images = dataset.annotations
    if "names" not in carries and dataset.classes != (UNNAMED,) and not dataset.numbered:
        pairs = list(enumerate(dataset.classes, start=1))
        if any(name != str(n) for n, name in pairs):
            numbers = ", ".join(f"{n} is '{name}'" for n, name in pairs)
            yield f"cannot carry class names, only numbers: {numbers}"
    if "ignore" not in carries and (regions := sum(int(each.ignore.sum()) for each in images)):
        yield f"cannot carry ignore regions: left out {count(regions, 'box')}"
    lost = [each.ignore.sum() for each in images if f"{each.ignore_rule} rule" not in carries]
    if "ignore" in carries and sum(lost):
        yield (
            f"cannot carry the scoring rule of {count(sum(lost), 'ignored box')}, so AP may "
            "change. TensorBox JSON keeps it"
        )
    if "splits" not in carries and len({each.split for each in images}) > 1:
        yield "cannot carry splits: all are in one file. To keep them apart, convert each alone"
    if "frames" not in carries and (frames := sum(each.frame is not None for each in images)):
        yield f"cannot carry frame numbers: lost those of {count(frames, 'image')}"
    if "sizes" in carries:
        if unknown := sum(size_of(each) is None for each in images):
            yield f"states image sizes, which are unknown for {count(unknown, 'missing image')}"
    elif "rotation" not in carries and (
        sideways := sum(each.scores is None and is_labelled_unrotated(each) for each in images)
    ):
        yield (
            f"cannot carry image sizes, which show that the boxes of {count(sideways, 'image')} "
            "ignore the EXIF rotation. Remove those images' EXIF tags, or write COCO or VOC"
        )
