"""In Chromium: no confirmed work is lost, and nothing is confirmed unseen."""

import random
import re
from dataclasses import dataclass, field, replace

import pytest
from PIL import Image
from playwright.sync_api import expect

from tensorbox.annotations import read_dataset
from tensorbox.labelling.records import Box, Record

pytestmark = pytest.mark.slow

CELLS = [(x, y, x + 30, y + 30) for y in range(90, 260, 50) for x in range(20, 370, 50)]


def predictions(photos, write_boxes, cells):
    rows = [[*cell, "pig", 0.9] for cell in cells]
    return write_boxes("found.json", dict.fromkeys(sorted(photos.glob("*.png")), rows))


def stored(client, name="a.png"):
    record = client.project.store.record(name)
    return record.status, {tuple(map(round, box[:4])) for box in record.boxes}


def test_a_reload_while_a_save_is_unanswered_is_no_conflict(serve, photos, open_tab):
    client = serve(photos)
    tab = open_tab(client)
    # The server gets the first edit, and the page never hears of it.
    tab.page.route("**/labels", lambda route: route.fetch(), times=1)
    for cell in CELLS[:3]:
        tab.drag(*cell)
    while not stored(client)[1]:
        tab.page.wait_for_timeout(20)
    tab.page.reload()
    assert [box[:4] for box in tab.saved(client)] == CELLS[:3]


def test_a_failed_save_is_shown_and_made_up_for(serve, photos, open_tab, tmp_path):
    client = serve(photos)
    tab = open_tab(client)
    file = client.project.store.file
    away = file.rename(tmp_path / "away")
    tab.drag(50, 50, 150, 150)
    tab.confirm()
    tab.shows("#alert", "Your edits of a.png are not saved")
    tab.shows("#done-count", "0 of 3")
    away.rename(file)
    tab.shows("#done-count", "1 of 3")
    expect(tab.page.locator("#alert")).to_be_hidden()
    assert stored(client)[1] == {(50, 50, 150, 150)}  # the page may have moved on


@pytest.mark.parametrize(
    ("choice", "kept", "undone"),
    [("both", [0, 1, 2], [0, 1]), ("unsaved", [0, 2], [0, 1]), ("saved", [0, 1], [0, 2])],
)
def test_two_versions_are_shown_and_any_choice_can_be_undone(
    serve, photos, open_tab, choice, kept, undone
):
    client = serve(photos)
    first, second = open_tab(client), open_tab(client)
    first.drag(*CELLS[0])
    second.shows("#tally", "1 box")
    second.page.route("**/api/**", lambda route: route.abort())
    second.shows("#alert", "does not answer")
    first.drag(*CELLS[1])
    first.confirm()
    first.shows("#done-count", "1 of 3")

    second.drag(*CELLS[2])
    second.page.unroute("**/api/**")
    second.shows("#alert", "The saved version has 2 boxes, confirmed. The unsaved one")
    first.shows("#alert", "edited in two places")
    second.drag(*CELLS[3])  # nothing is edited before the choice
    second.page.click(f"#keep-{choice}")
    assert [box[:4] for box in second.saved(client)] == [CELLS[n] for n in kept]
    assert stored(client)[0] == "done"
    expect(first.page.locator("#alert")).to_be_hidden()
    second.press("Control+z")
    assert [box[:4] for box in second.saved(client)] == [CELLS[n] for n in undone]


def test_going_back_and_undoing_takes_the_confirmation_back(serve, photos, open_tab, write_boxes):
    client = serve(photos, predictions=predictions(photos, write_boxes, CELLS[:2]))
    tab = open_tab(client)
    tab.page.select_option("#order", "name")
    tab.confirm()
    tab.shows("#name", "b.png")
    tab.press("p")
    tab.shows("#name", "a.png")
    tab.press("Control+z")
    tab.shows("#tally", "0 boxes · 2 suggested")
    tab.shows("#done-count", "0 of 3")
    assert stored(client) == ("new", set())


@pytest.mark.parametrize("button", ["#finish", "#finish-otherwise"])
def test_a_second_press_confirms_nothing_more(serve, photos, open_tab, write_boxes, button):
    found = predictions(photos, write_boxes, CELLS[:2]) if button == "#finish" else None
    client = serve(photos, predictions=found)
    tab = open_tab(client)
    tab.page.select_option("#order", "name")
    expect(tab.page.locator(button)).to_be_enabled()
    # Presses at one place, and the key too, until the next image and its suggestions are there.
    insist = """async (button) => {
        const $ = (selector) => document.querySelector(selector);
        const { x, y } = $(button).getBoundingClientRect();
        const key = { key: "Enter", shiftKey: button !== "#finish", bubbles: true };
        for (let isLast = false; !isLast; await new Promise((go) => setTimeout(go))) {
            isLast = $("#name").textContent !== "a.png" && !$("#tally").textContent.includes("…");
            document.elementFromPoint(x + 5, y + 5).click();
            document.body.dispatchEvent(new KeyboardEvent("keydown", key));
        }
    }"""
    tab.page.evaluate(insist, button)
    expect(tab.page.locator(button)).to_be_enabled()
    tab.shows("#name", "b.png")
    assert {name: each.status for name, each in client.project.summaries().items()} == {
        "a.png": "done"
    }


def test_an_open_image_follows_its_photo(serve, photos, open_tab):
    client = serve(photos)
    client.project.work_in_background()
    tab = open_tab(client)
    tab.page.select_option("#order", "name")
    tab.drag(100, 100, 300, 200)
    tab.confirm()
    tab.shows("#name", "b.png")
    tab.press("p")
    tab.shows("#name", "a.png")
    zoom = tab.page.inner_text("#fit")
    Image.new("RGB", (200, 150)).save(photos / "a.png")
    expect(tab.page.locator("#fit")).not_to_have_text(zoom)
    tab.size = (200, 150)
    tab.drag(10, 10, 30, 30)
    assert tab.saved(client) == [(50, 50, 150, 100, 0), (10, 10, 30, 30, 0)]

    Image.new("RGB", (150, 150)).save(photos / "a.png")
    tab.shows("#status", "Photo changed")
    tab.shows("#done-count", "0 of 3")
    tab.confirm()
    tab.shows("#done-count", "1 of 3")
    assert read_dataset(photos).annotations[0].boxes.max() <= 150


@dataclass(frozen=True)
class State:
    """What an image should be, as the manual tells it."""

    status: str
    boxes: frozenset
    open_suggestions: frozenset
    came_finished: bool

    @property
    def suggested(self):
        return frozenset() if self.status == "done" else self.open_suggestions

    def with_boxes(self, boxes):
        return replace(
            self, boxes=boxes, status=self.status if self.status == "done" and boxes else "started"
        )

    def confirmed(self):
        boxes = self.boxes if self.came_finished else self.boxes | self.suggested
        return State("done", boxes, frozenset(), came_finished=True)

    def joined(self, other):
        boxes, left = self.boxes | other.boxes, self.open_suggestions & other.open_suggestions
        status = "done" if "done" in (self.status, other.status) else "started"
        return State(status, boxes, left, self.came_finished or other.came_finished)


@dataclass
class Window:
    tab: object
    state: State
    past: list = field(default_factory=list)
    is_unsaved: bool = False


class Sitting:
    """Two tabs on a folder's only image, whose server may be down, beside the model of them."""

    BADGES = (("new", "Not started"), ("imported", "Imported"), ("started", "In progress"))

    def __init__(self, start, open_tab, state, cells):
        self.start, self.open_tab, self.cells = start, open_tab, cells
        self.client, self.is_up = start(0), True
        self.window, self.other = (Window(open_tab(self.client), state) for _ in range(2))
        self.check(self.window)

    def check(self, window):
        state, page = window.state, window.tab.page
        expect(page.locator("#status")).to_have_text(dict(self.BADGES).get(state.status, "Done"))
        tally = f"{len(state.boxes)} box{'' if len(state.boxes) == 1 else 'es'}"
        suggested = f" · {len(state.suggested)} suggested" if state.suggested else ""
        expect(page.locator("#tally")).to_have_text(tally + suggested)

    def become(self, state):
        if state != self.window.state:
            self.window.past.append(self.window.state)
            self.window.state, self.window.is_unsaved = state, True

    def draw(self):
        self.window.tab.drag(*(cell := self.cells.pop()))
        self.become(self.window.state.with_boxes(self.window.state.boxes | {cell}))

    def delete(self):
        state, tab = self.window.state, self.window.tab
        if cell := min(state.boxes | state.suggested, default=None):
            tab.point(cell[0] + 15, cell[1] + 15)
            tab.press("x")
            rest = replace(state, open_suggestions=state.open_suggestions - {cell})
            self.become(rest.with_boxes(state.boxes - {cell}))

    def confirm(self):
        self.window.tab.confirm()
        self.become(self.window.state.confirmed())

    def reopen(self):
        self.window.tab.press("u")
        if self.window.state.status == "done":
            self.become(replace(self.window.state, status="started"))

    def undo(self):
        self.window.tab.press("Control+z")
        if self.window.past:
            self.window.state, self.window.is_unsaved = self.window.past.pop(), True

    def reload(self):
        if self.is_up:
            self.window.tab.page.reload()
            self.window.past = []

    def switch(self):
        self.settle()
        self.window, self.other = self.other, self.window

    def settle(self):
        """Wait until the server, if it is up, and the other tab have this tab's state."""
        state = self.window.state
        if self.is_up and self.window.is_unsaved:
            expect(self.window.tab.page.locator("#saved")).to_have_text(re.compile("^(Saved)?$"))
            assert stored(self.client) == (state.status, state.boxes)
            revision = self.client.project.store.revision
            with self.other.tab.page.expect_request(
                lambda poll: (
                    poll.url.endswith("state") and poll.post_data_json["revision"] == revision
                )
            ):
                pass
            self.other = Window(self.other.tab, state)
            self.check(self.other)
            self.window.is_unsaved = False

    def stop_or_start(self):
        if self.is_up:
            self.settle()
            self.client.stop()
            self.is_up = False
            return
        versions = [each.state for each in (self.window, self.other) if each.is_unsaved]
        self.other.tab.page.close()  # one old tab is closed, and one stays open
        self.client, self.is_up = self.start(self.client.port), True
        tab, state = self.open_tab(self.client), (versions or [self.window.state])[0]
        if len({(each.status, each.boxes) for each in versions}) > 1:
            tab.page.click("#keep-both")
            tab.saved(self.client)
            state = state.joined(versions[1])
            tab.page.reload()
        assert stored(self.client) == (state.status, state.boxes)
        self.window, self.other = Window(tab, state), Window(self.open_tab(self.client), state)
        self.check(self.other)


STEPS = {"draw": 4, "delete": 2, "confirm": 2, "reopen": 1, "undo": 3}  # and their weights
STEPS |= {"reload": 2, "switch": 3, "stop_or_start": 2}


@pytest.mark.parametrize(
    ("seed", "steps"),
    [
        (0, "stop_or_start draw draw confirm switch draw stop_or_start"),
        (1, "draw reload confirm delete delete"),  # imported, so Enter goes on rejecting
        *((seed, "") for seed in range(4)),
    ],
)
def test_any_edits_reloads_tabs_and_restarts(serve, photos, open_tab, write_boxes, seed, steps):
    for name in ("b.png", "c.png"):
        (photos / name).unlink()
    rng = random.Random(seed)
    cells = rng.sample(CELLS, len(CELLS))
    suggested, labels = (frozenset(cells.pop() for _ in range(n)) for n in (2, seed % 2))
    found = predictions(photos, write_boxes, suggested)

    def start(port):
        client = serve(photos, port=port, predictions=found)
        if labels and not port:
            boxes = tuple(Box(*cell, 0, False) for cell in labels)
            client.project.store.add_imported({"a.png": Record("imported", boxes, finished=True)})
        return client

    def open_in_order_of_names(client):
        tab = open_tab(client)
        tab.page.select_option("#order", "name")
        return tab

    state = State("imported" if labels else "new", labels, suggested, bool(labels))
    sitting = Sitting(start, open_in_order_of_names, state, cells)
    for step in steps.split() or rng.choices(list(STEPS), list(STEPS.values()), k=30):
        print(step, sitting.window.state)
        getattr(sitting, step)()
        sitting.check(sitting.window)
    if not sitting.is_up:
        sitting.stop_or_start()
    sitting.settle()
    assert stored(sitting.client) == (sitting.window.state.status, sitting.window.state.boxes)
