"""Brings files from outside into a project: labels, predictions, and a list of images."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tensorbox.annotations import ANY_CLASS, UNNAMED, Annotation, Dataset
from tensorbox.annotations.files import read_lines
from tensorbox.console import count, say, warn
from tensorbox.errors import TensorBoxError
from tensorbox.labelling.project import Project
from tensorbox.labelling.records import Box, Record
from tensorbox.labelling.store import Store
from tensorbox.labelling.suggesting import Saved
from tensorbox.media.images import read_size


def add_classes(names: Iterable[str], store: Store) -> list[int | None]:
    """Their ids. What the page has done to a class of such a name stands, and is said."""
    ids = []
    for name in names:
        ids.append(id := store.add_class(name))
        if id is None:
            say(f"The class '{name}' was removed on the page. Add it there to bring it back.")
        elif store.classes.holder(name) is None:
            say(f"The class '{name}' is now '{store.classes.names[id]}'.")
    return ids


def import_labels(dataset: Dataset, project: Project) -> None:
    """Store the labels of the images in the project's folder, and say what was done."""
    names = _names_in_folder(dataset, project)
    records = records_of(dataset, names, project.store)
    stored = project.store.add_imported(records)
    kept = f" Your own work on {count(len(records) - stored, 'other image')} is kept."
    say(
        f"Read the labels of {count(stored, 'image')} from {dataset.source} ({dataset.format})."
        + (kept if stored < len(records) else "")
    )
    if outside := [each for each in dataset.annotations if each not in names]:
        warn(
            f"left out the labels of {count(len(outside), 'image')} not listed in "
            f"{project.folder}, such as {outside[0].path}."
        )


def suggest_from(predictions: Dataset, project: Project) -> None:
    names = _names_in_folder(predictions, project)
    paths = {each: project.folder / name for each, name in names.items()}
    project.assistant.use_predictions(Saved(predictions, paths))
    if without := len(project.listing.ids) - len(set(names.values())):
        warn(f"{predictions.source}: has no predictions for {count(without, 'image')} here.")


def list_only(file: Path, project: Project) -> None:
    """Narrow the project to the images whose paths are the file's lines."""
    paths = {file.absolute().parent / line.strip(): number for number, line in read_lines(file)}
    names = project.listing.names_of(paths)
    if not paths:
        raise TensorBoxError(f"{file}: it is empty. List one image's path on each line.")
    for path in (path for path in paths if path not in names):
        raise TensorBoxError(
            f"{file}, line {paths[path]}: {path} is not an image in {project.folder}. "
            "Name a folder that holds all the listed images."
        )
    project.list_only(set(names.values()))


def records_of(dataset: Dataset, names: dict[Annotation, str], store: Store) -> dict[str, Record]:
    """The labels of some of a data set's images, by their `names`. Adds its classes to `store`."""
    ids = _class_ids(dataset, store)
    return {name: _record(annotation, ids) for annotation, name in names.items()}


def _names_in_folder(dataset: Dataset, project: Project) -> dict[Annotation, str]:
    usable = [each for each in dataset.annotations if not each.boxes_lost]
    if not (names := project.listing.names_of([each.path for each in usable])):
        example = f", such as {dataset.annotations[0].path}," if dataset.annotations else ""
        raise TensorBoxError(
            f"{dataset.source}: none of its images{example} is in {project.folder}. "
            "Name the folder that holds the images of these labels."
        )
    return {each: names[each.path] for each in usable if each.path in names}


def _class_ids(dataset: Dataset, store: Store) -> dict[int, int | None]:
    """From the data set's labels to the store's class ids, but for classes that were removed."""
    if dataset.classes == (UNNAMED,) and len(store.classes.names) == 1:
        return {ANY_CLASS: None, 0: next(iter(store.classes.names))}
    ids = enumerate(add_classes(dataset.classes, store))
    return {ANY_CLASS: None, **{label: id for label, id in ids if id is not None}}


def _record(annotation: Annotation, ids: dict[int, int | None]) -> Record:
    columns = (annotation.boxes.tolist(), annotation.labels.tolist(), annotation.ignore.tolist())
    boxes = tuple(
        Box(x1, y1, x2, y2, ids[label], ignore)
        for (x1, y1, x2, y2), label, ignore in zip(*columns, strict=True)
        if label in ids
    )
    size = None
    with suppress(TensorBoxError):  # the page says what is wrong with an image when it opens it
        size = read_size(annotation.path, annotation.size)
    return Record("imported", boxes, size=size, finished=bool(boxes))
