"""Read a file or a folder in any format."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorbox.annotations import coco, tensorbox_json, voc
from tensorbox.annotations.builder import Builder
from tensorbox.annotations.dataset import Dataset
from tensorbox.annotations.problems import Problem, Unreadable, warn_once_per_kind
from tensorbox.annotations.recognising import Kind, label_files_in, recognise
from tensorbox.errors import did_you_mean

_READERS = {
    Kind.TENSORBOX: tensorbox_json.read,
    Kind.COCO: coco.read,
    Kind.VOC: voc.read,
    Kind.IMAGE_LIST: voc.read_list,
}


def read_dataset(path: str | Path, problems: list[Problem] | None = None) -> Dataset:
    """Read labels in any format, with all their splits.

    Prints one counted warning for each kind of flaw, and raises at the first error. Given a list
    of `problems`, it instead appends them all and reads on where it can.
    """
    source = Path(path).expanduser()
    source = source.resolve() if source.is_dir() else source.parent.resolve() / source.name
    builder = Builder(source, read_on=problems is not None)
    format = ""
    with _without_garbage_collection():
        with builder.at(source):
            format = _read(source, builder)
        dataset = builder.build(format)
    if problems is None:
        warn_once_per_kind(builder.problems)
    else:
        problems += builder.problems
    return dataset


def _read(source: Path, builder: Builder) -> str:
    if source.is_dir():
        kind, files = label_files_in(source)
    elif source.is_file():
        kind, files = recognise(source), [(source, None)]
    elif source.exists():
        raise Unreadable(source, "it is neither a file nor a folder. Save the labels to a file.")
    else:
        siblings = [path.name for path in source.parent.glob("*")]
        hint = did_you_mean(source.name, siblings) or " Check the path."
        raise Unreadable(source, f"no such file or folder.{hint}")

    builder.files.update(dict.fromkeys(file for file, _ in files))
    if kind is Kind.VOC and source.is_dir():
        voc.read_all(files, builder)
    else:
        for file, split in files:
            with builder.at(file):
                _READERS[kind](file, builder, split)
    return kind.value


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
