"""DOTA: a text file for each image, with rows of four corners, a class and `difficult`."""

from tensorbox.annotations.builder import Entry
from tensorbox.annotations.format import Evidence, Format, Head
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.shapes import enclosing
from tensorbox.annotations.text_labels import file_per_image
from tensorbox.annotations.values import is_number, number


def evidence(head: Head) -> Evidence:
    if any(line.startswith(("imagesource:", "gsd:")) for line in head.lines[:3]):
        return Evidence.CLEAR
    if not head.most_rows(lambda cells: len(cells) > 8 and all(map(is_number, cells[:8]))):
        return Evidence.NONE
    if head.path.parent.name.lower().startswith("labeltxt"):
        return Evidence.CLEAR
    # With commas, it is one of the sets for reading text, and the word is no class.
    has_spaces = all(len(line.split()) > 8 for line in head.lines[:30][-1:])
    has_names = head.most_rows(lambda cells: len(cells) > 8 and not is_number(cells[8]))
    return Evidence.fits_if(has_spaces and has_names)


def _read_row(cells: list[str], entry: Entry) -> None:
    if len(cells) < 9:
        raise BadValue("expected x and y of four corners, then the class. Complete the row.")
    words = cells[8:]
    # The development kit marks an object with 2 where it cuts it off at a tile's edge.
    difficult = len(words) > 1 and is_number(words[-1]) and number(words.pop(), "difficult") > 0
    entry.ignore_rule = "voc"
    entry.box(enclosing(cells[0:8:2], cells[1:8:2]), " ".join(words), difficult)


FORMAT = Format(
    name="dota",
    title="DOTA",
    suffixes=(".txt",),
    evidence=evidence,
    read=file_per_image(_read_row, lambda _: "images"),
    per_image=True,
)
