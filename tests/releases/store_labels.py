"""Store a small sample of `tensorbox label`'s file in today's format, for later releases to open.

    python tests/releases/store_labels.py

Run it once, when `STORE_VERSION` has risen. The folders of earlier formats never change.
"""

from pathlib import Path

from tensorbox.annotations.formats.label_store import STORE_VERSION
from tensorbox.labelling.records import Box, Record
from tensorbox.labelling.store import Effort, Store

PIG, HEN = Box(1, 2, 11, 22.5, 0, False), Box(5, 6, 7, 8, 1, False)
REGION, REJECTED = Box(20, 0, 40, 10, None, True), Box(30, 20, 35, 25, 0, False)

if __name__ == "__main__":
    folder = Path(__file__).absolute().with_name(f"labels_{STORE_VERSION}")
    folder.mkdir()
    store = Store(folder)
    store.add_class("pig")
    store.add_class("hen")
    model = store.add_model(".tensorbox/runs/first", 10, {"pig": 0, "hen": 1})
    store.change_classes(lambda classes: classes.renamed(1, "poule mouillée"))
    done = Record("done", (PIG, HEN, REGION), (REJECTED,), (40, 30), True, True, 0, "tab", 7)
    store.save("done.png", done, Effort(model.id, 2, 1))
    store.save("pen 2/empty.png", Record("done", finished=True))
    store.save("started.png", Record("started", (PIG,), finished=True))
    store.add_imported({"imported.png": Record("imported", (HEN,), size=(40, 30), finished=True)})
