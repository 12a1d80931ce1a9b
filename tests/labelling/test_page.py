"""The labelling page in Chromium. What it did is read from the store, as training would."""

import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from tensorbox.annotations import Dataset, read_dataset
from tensorbox.boxes import ious
from tensorbox.labelling.importing import import_labels, suggest_from
from tensorbox.labelling.listing import Listing

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="window.hit=1">'
# Whether the yellow frame of a doubt runs just below a point of the page.
IS_MARKED_AT = """([x, y]) => {
    const canvas = document.querySelector("#boxes"), { left, top } = canvas.getBoundingClientRect();
    const { data } = canvas.getContext("2d").getImageData(x - left, y - top + 7, 1, 1);
    return `${data}` === "255,216,77,255";
}"""


def test_drawing_editing_and_undoing(serve, photos, open_tab):
    client = serve(photos)
    tab = open_tab(client)
    tab.drag(150, 150, 50, 50)
    tab.press("2")
    tab.drag(100, 100, 404, 200)  # from inside the first, and past the edge
    tab.press("0")
    tab.drag(-4, 250, 80, 290)
    drawn = [(50, 50, 150, 150, 0), (100, 100, 400, 200, 1), (0, 250, 80, 290, "ignore")]
    assert tab.saved(client) == drawn

    tab.click(70, 70)
    tab.drag(70, 70, 80, 10)  # it stops at the top
    tab.drag(160, 100, 130, 80)
    tab.press("ArrowDown", "Shift+ArrowRight", "2")
    tab.point(300, 150)
    tab.press("x")  # the box that is pointed at, not the selected one
    edited = [(60, 1, 131, 81, 1), (0, 250, 80, 290, "ignore")]
    assert tab.saved(client) == edited

    tab.press(*["Control+z"] * 6)
    assert tab.saved(client) == drawn
    tab.press(*["Control+Shift+z"] * 6)
    tab.page.reload()
    tab.shows("#tally", "1 box")
    assert tab.saved(client) == edited


def test_picking_among_overlapping_boxes_and_working_with_keys_alone(serve, photos, open_tab):
    client = serve(photos)
    nested = [[n, n, 300 - n, 300 - n, 0, False] for n in (20, 60, 100)]
    client.save("a.png", nested, "started")
    tab = open_tab(client)
    tab.click(110, 150)
    tab.click(110, 150)
    tab.press("2", "o", "Delete")
    assert tab.saved(client) == [(60, 60, 240, 240, 1), (100, 100, 200, 200, 0)]

    tab.press("j", "j", "ArrowLeft", "k", "x", "b")
    assert tab.saved(client) == [(99, 100, 199, 200, 0), (60, 100, 160, 200, 1)]
    tab.press("?")
    tab.shows("#keys", "Zoom at the pointer")


def test_stepping_goes_on_from_a_deleted_box(serve, photos, open_tab):
    client = serve(photos)
    client.save("a.png", [[0, y, 50, y + 40, 0, False] for y in range(0, 250, 50)], "started")
    tab = open_tab(client)
    tab.press("j", "j", "j", "x", "j", "x", "k", "x")
    assert [box[1] for box in tab.saved(client)] == [0, 200]


def test_the_pages_quick_pairing_agrees_with_trying_every_pair(serve, photos, open_tab):
    random = np.random.default_rng(0)
    corners = 60 * random.random((2, 200, 2))
    first, second = np.dstack([corners, corners + 5 + 40 * random.random((2, 200, 2))])
    overlap, expected = ious(first, second), [-1] * len(first)
    while overlap.max() >= 0.5:
        row, column = np.unravel_index(overlap.argmax(), overlap.shape)
        expected[row], overlap[row], overlap[:, column] = column, 0, 0

    client = serve(photos)
    script = """async ([module, ...sets]) => {
        const boxFrom = ([x1, y1, x2, y2]) => ({ x1, y1, x2, y2 });
        const [first, second] = sets.map((rows) => rows.map(boxFrom));
        const partners = (await import(module)).pairUp(first, second, 0.5);
        return first.map((box) => second.indexOf(partners.get(box)));
    }"""
    arguments = [f"/{client.token}/static/geometry.js", first.tolist(), second.tolist()]
    assert open_tab(client).page.evaluate(script, arguments) == expected
    assert len(set(expected)) > 50


def test_zoom_keeps_the_point_under_the_pointer_and_panning_moves_it(serve, photos, open_tab):
    client = serve(photos)
    tab = open_tab(client)
    fitted = tab.page.inner_text("#fit")
    tab.point(100, 60)
    tab.page.mouse.wheel(0, -156)
    tab.page.mouse.wheel(0, -156)  # twice as large
    expect(tab.page.locator("#fit")).to_have_text(f"{round(2.0004 * int(fitted[:-1]))}%")
    tab.drag(100, 60, 140, 100)
    tab.drag(100, 60, 200, 160, button="right")
    tab.drag(200, 160, 260, 220)
    assert tab.saved(client) == [(100, 60, 120, 80, 0), (100, 60, 130, 90, 0)]


def test_only_what_is_marked_done_is_training_data(serve, photos, open_tab):
    client = serve(photos)
    tab = open_tab(client)
    tab.page.select_option("#order", "name")
    tab.drag(50, 50, 150, 150)
    tab.press("Enter")
    tab.shows("#name", "b.png")
    one_enter_too_many = """() => {
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
        return document.querySelector("#toast").textContent;
    }"""
    assert "Shift+Enter confirms it as empty" in tab.page.evaluate(one_enter_too_many)
    assert client.project.store.record("b.png").status == "new"
    tab.confirm("Shift+Enter")
    tab.shows("#name", "c.png")
    tab.drag(50, 50, 150, 150)
    tab.saved(client, "c.png")
    tab.shows("#done-count", "2 of 3")
    assert tab.page.locator("#classes .note").all_inner_texts() == ["1", "0"]
    confirmed = {each.path.name: len(each.boxes) for each in read_dataset(photos).annotations}
    assert confirmed == {"a.png": 1, "b.png": 0}

    tab.press("p")
    tab.shows("#name", "b.png")
    tab.press("u")
    tab.shows("#done-count", "1 of 3")
    (photos / "a.png").rename(photos / "d.png")
    client.project.listing = Listing(photos)
    tab.shows("#missing", "1 confirmed image")
    assert tab.page.locator("#list .name").all_text_contents() == ["b.png", "c.png", "d.png"]


def test_class_and_file_names_stay_text(serve, photos, open_tab):
    name = f"{MARKUP}#%.png"
    (photos / "a.png").rename(photos / name)
    client = serve(photos)
    tab = open_tab(client, name)
    tab.press("l")
    tab.page.keyboard.type(MARKUP)
    tab.press("Enter")
    tab.shows("#classes [aria-current=true]", MARKUP)
    tab.drag(50, 50, 150, 150)
    tab.press("F2")
    tab.page.keyboard.type(f"x{MARKUP}")
    tab.press("Enter")
    tab.shows("#classes", f"x{MARKUP}")
    assert tab.saved(client, name) == [(50, 50, 150, 150, 2)]
    assert client.project.store.classes.names == {0: "pig", 1: "hen", 2: f"x{MARKUP}"}
    assert tab.page.locator("img").count() == 0


def test_classes_are_added_merged_and_removed(serve, photos, open_tab):
    client = serve(photos, ("pig", "sow", "hen"))
    client.save("a.png", [[n, 50, n + 80, 150, id, False] for id, n in enumerate((0, 100, 200))])
    tab = open_tab(client)
    tab.click(40, 100)
    tab.press("l", "f", "o", "x", "Enter")
    tab.shows("#classes [aria-current=true]", "fox")
    assert [box[4] for box in tab.saved(client)] == [0, 1, 2]  # the selected box is still a pig

    tab.press("2", "F2", "P", "i", "g", "Enter")
    expect(tab.page.locator("#classes .name")).to_have_text(["pig", "hen", "fox", "Ignore region"])
    tab.page.hover("#classes li:nth-child(2)")
    tab.page.click("#classes li:nth-child(2) [title='Remove the class']")
    tab.shows("#tally", "2 boxes")
    tab.press("2")
    tab.drag(300, 200, 350, 250)
    assert [box[4] for box in tab.saved(client)] == [0, 0, 3]
    dataset = read_dataset(photos)
    assert (dataset.classes, dataset.annotations[0].labels.tolist()) == (("pig", "fox"), [0, 0, 1])


def test_with_a_point_size_a_click_is_a_label(serve, photos, open_tab, write_boxes):
    found = write_boxes("found.json", {photos / "a.png": [[280, 170, 320, 230, "pig", 0.9]]})
    client = serve(photos, predictions=found)
    client.project.store.use_dots(20)
    tab = open_tab(client)
    tab.shows("#tally", "0 dots · 1 suggested")
    for place in (50, 50), (58, 50), (100, 100), (200, 100), (200, 101):  # the last selects
        tab.click(*place)
    tab.drag(200, 100, 220, 140)
    tab.point(100, 100)
    tab.press("x", "Escape", "0")
    tab.drag(0, 250, 80, 290)
    tab.confirm()
    tab.shows("#done-count", "1 of 3")
    dataset = read_dataset(photos)
    (image,) = dataset.annotations
    assert dataset.dots
    assert image.boxes.round().tolist() == [
        *([x - 10, y - 10, x + 10, y + 10] for x, y in ((50, 50), (58, 50), (220, 140))),
        [0, 250, 80, 290],
        [290, 190, 310, 210],
    ]


def test_quick_steps_back_skip_no_image(serve, photos, open_tab):
    shutil.copy(photos / "a.png", photos / "d.png")
    tab = open_tab(serve(photos))
    for name in "bcd":
        tab.press("PageDown")
        tab.shows("#name", f"{name}.png")
    tab.page.evaluate("() => [1, 2].forEach(() => document.querySelector('#back').click())")
    tab.shows("#name", "b.png")
    tab.press("p")
    tab.shows("#name", "a.png")


def test_the_menu_and_the_slider_outlast_a_reload_and_leave_enter_alone(
    serve, photos, open_tab, write_boxes
):
    rows = [[0, 0, 50, 50, "pig", 0.3], [100, 0, 150, 50, "pig", 0.9]]
    found = write_boxes("found.json", dict.fromkeys(sorted(photos.iterdir()), rows))
    client = serve(photos, predictions=found)
    tab = open_tab(client)
    tab.shows("#tally", "2 suggested")
    tab.page.select_option("#order", "name")
    tab.page.fill("#threshold", "0.6")
    tab.page.reload()
    tab.shows("#tally", "1 suggested")
    assert [tab.page.input_value(each) for each in ("#order", "#threshold")] == ["name", "0.6"]

    tab.page.focus("#threshold")
    tab.confirm()
    tab.shows("#name", "b.png")
    tab.shows("#tally", "1 suggested")
    tab.page.click("#show-keys")
    tab.press("Escape")
    tab.confirm()
    tab.shows("#name", "c.png")
    assert [len(each.boxes) for each in read_dataset(photos).annotations] == [1, 1]


@pytest.mark.parametrize("width", [390, 768, 1010])
def test_a_narrow_window_shows_every_button_whole(serve, photos, open_tab, write_boxes, width):
    found = write_boxes("found.json", {photos / "a.png": [[0, 0, 50, 50, "pig", 0.3]]})
    tab = open_tab(serve(photos, predictions=found))
    tab.page.set_viewport_size({"width": width, "height": 900})
    tab.shows("#tally", "1 suggested")
    main = tab.page.locator("main").bounding_box()
    assert min(width, 560) <= main["width"] <= width - main["x"]
    assert main["height"] > 500
    for button in tab.page.locator("main button:visible").all():
        box = button.bounding_box()
        assert main["x"] <= box["x"] <= main["x"] + main["width"] - box["width"]


@pytest.fixture
def squares(serve, stored, tmp_path):
    """A server with a model that finds the two squares in each of three images, and their boxes."""
    pytest.importorskip("onnxruntime")
    folder = shutil.copytree(stored / "squares", tmp_path / "squares")
    client = serve(folder, classes=())
    client.project.assistant.load_weights(stored / "model.onnx")
    return client, json.loads((folder / "boxes.json").read_text())


def middle(rect):
    return (rect["x1"] + rect["x2"]) / 2, (rect["y1"] + rect["y2"]) / 2


def test_suggestions_become_labels_only_when_the_user_says_so(squares, open_tab):
    client, truth = squares
    first, second = truth[0]["rects"]
    tab = open_tab(client, "0.png", (64, 64))
    tab.shows("#tally", "0 boxes · 2 suggested")
    tab.page.select_option("#order", "name")
    threshold = tab.page.input_value("#threshold")
    tab.page.fill("#threshold", "0.95")
    expect(tab.page.locator("#tally")).to_have_text("Drag a box around each object.")
    tab.page.fill("#threshold", threshold)
    tab.page.locator("#threshold").blur()
    assert client.project.summaries() == {}

    tab.point(*middle(first))
    tab.press("x")
    assert tab.saved(client, "0.png") == []
    tab.page.reload()
    tab.shows("#tally", "0 boxes · 1 suggested")
    tab.page.select_option("#order", "name")
    tab.confirm()
    tab.shows("#name", "1.png")
    (box,) = client.project.store.record("0.png").boxes
    assert box[:4] == pytest.approx([second[key] for key in ("x1", "y1", "x2", "y2")], abs=3)
    assert client.project.store.classes.names[box.class_id] == second["label"]

    tab.shows("#tally", "2 suggested")
    tab.confirm("Shift+Enter")
    tab.shows("#name", "2.png")
    record = client.project.store.record("1.png")
    assert (record.status, record.boxes) == ("done", ())
    tab.shows("#efforts b", "300")  # three deletions for one box


def test_a_review_opens_its_top_image_shows_the_box_and_is_resumed(
    serve, photos, open_tab, write_boxes
):
    right = [[x, 0, x + 50, 50, "pig"] for x in (0, 100, 200)]
    paths = sorted(photos.iterdir())
    found = write_boxes("found.json", {path: [[*row, 0.8] for row in right] for path in paths})
    errors = [right, [*right[:2], [200, 0, 250, 50, "hen"]], right[1:]]
    labels = write_boxes("labels.json", dict(zip(paths, errors, strict=True)))

    def start():
        client = serve(photos)
        import_labels(read_dataset(labels), client.project)
        suggest_from(
            Dataset(read_dataset(found).annotations, ("pig", "hen"), found), client.project
        )
        client.project.work_in_background()
        return client, open_tab(client, None)

    client, tab = start()
    tab.shows("#order-note", "Compared 3 of 3")
    tab.shows("#name", "b.png")
    tab.page.wait_for_function(IS_MARKED_AT, arg=tab.place(225, 50))
    assert not tab.page.evaluate(IS_MARKED_AT, tab.place(125, 50))
    tab.click(225, 25)
    tab.press("1")
    tab.confirm()
    tab.shows("#name", "c.png")
    tab.shows("#finish", "Reject 1 and finish")  # Enter adds nothing to labels under review
    client.stop()

    client, tab = start()
    tab.shows("#order-note", "Compared 3 of 3 images with the model. You have reviewed 1.")
    tab.shows("#name", "c.png")
    assert tab.page.locator("#list .name").all_text_contents() == ["c.png", "a.png", "b.png"]
