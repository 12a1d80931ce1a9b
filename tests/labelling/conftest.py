import json
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tensorbox.annotations import read_dataset
from tensorbox.labelling.api import server_for
from tensorbox.labelling.importing import suggest_from
from tensorbox.labelling.listing import id_of
from tensorbox.labelling.project import Project
from tensorbox.pages.server import listen

ROOT = Path(__file__).parents[2]
PATIENCE_MS = 120_000


@pytest.fixture
def photos(tmp_path):
    """A folder with a.png, b.png and c.png: 400 x 300 pixels of one colour each."""
    folder = tmp_path / "pens"
    folder.mkdir()
    for name, colour in {"a": (200, 40, 40), "b": (40, 200, 40), "c": (40, 40, 200)}.items():
        Image.fromarray(np.full((300, 400, 3), colour, np.uint8)).save(folder / f"{name}.png")
    return folder


@pytest.fixture
def stored():
    """A tiny trained run, its exports and its images of squares."""
    return ROOT / "tests/releases/format_1"


class Client:
    """Makes the requests that the page makes."""

    def __init__(self, link):
        self.link = link
        self.origin, self.token = link.split("/?token=")
        self.port = int(self.origin.rpartition(":")[2])

    def fetch(self, path, method="GET", body=None, headers=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.origin + path, data, headers or {}, method=method)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(request, timeout=120) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read()

    def ask(self, method, path, body=None, answers=200):
        status, content = self.fetch(f"/{self.token}/api/{path}", method, body)
        assert status == answers, content
        return json.loads(content)

    def state(self):
        return self.ask("POST", "state", {})

    def save(self, name, boxes, status="done", revision=0, answers=200, **more):
        edit = {"revision": revision, "status": status, "boxes": boxes, **more}
        return self.ask("PUT", f"images/{id_of(name)}/labels", edit, answers)


@pytest.fixture
def serve():
    """Serves a folder from a thread. The client has the server's `project`, and can `stop` it."""
    with ExitStack() as all_servers:

        def start(folder, classes=("pig", "hen"), port=0, predictions=None):
            stack = all_servers.enter_context(ExitStack())
            project = stack.enter_context(Project(folder))
            for name in classes:
                project.store.add_class(name)
            if predictions:
                suggest_from(read_dataset(predictions), project)
            server = server_for(project, stack.enter_context(listen(port)))
            thread = threading.Thread(target=server.run)
            thread.start()
            stack.callback(thread.join)
            stack.callback(server.stop)
            client = Client(server.link)
            client.project, client.stop = project, stack.close
            return client

        yield start


@pytest.fixture
def write_boxes(tmp_path):
    """Writes TensorBox JSON from {path: rows of x1, y1, x2, y2, label and perhaps a score}."""

    def write(name, images):
        keys = ("x1", "y1", "x2", "y2", "label", "score")
        entries = [
            {"image_path": str(path), "rects": [dict(zip(keys, row, strict=False)) for row in rows]}
            for path, rows in images.items()
        ]
        (tmp_path / name).write_text(json.dumps(entries))
        return tmp_path / name

    return write


@pytest.fixture
def command():
    """Runs `tensorbox label` until it prints its link. The client has its `process` and `lines`."""
    with ExitStack() as stack:

        def start(*words, python=("-m", "tensorbox"), port=0):
            words = ["label", *map(str, words), "--no_browser", "--port", str(port)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            process = subprocess.Popen([sys.executable, *python, *words], cwd=ROOT, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            lines = []
            for line in process.stdout:
                if line.startswith("http"):
                    client = Client(line.strip())
                    client.process, client.lines = process, lines
                    return client
                lines.append(line.strip())
            raise AssertionError("\n".join(lines))

        yield start


class Tab:
    """Points at pixels of an image of `size`, which the page has fitted into its stage."""

    def __init__(self, page, size):
        self.page, self.size = page, size

    def place(self, x, y):
        stage, (width, height) = self.page.locator("#stage").bounding_box(), self.size
        scale = min((stage["width"] - 28) / width, (stage["height"] - 28) / height)
        left, top = stage["x"] + stage["width"] / 2, stage["y"] + stage["height"] / 2
        return left + (x - width / 2) * scale, top + (y - height / 2) * scale

    def point(self, x, y):
        self.page.mouse.move(*self.place(x, y))

    def click(self, x, y):
        self.page.mouse.click(*self.place(x, y))

    def drag(self, x1, y1, x2, y2, button="left"):
        self.point(x1, y1)
        self.page.mouse.down(button=button)
        self.point(x2, y2)
        self.page.mouse.up(button=button)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def confirm(self, key="Enter"):
        """Once the image has been on show for long enough."""
        button = "#finish" if key == "Enter" else "#finish-otherwise"
        expect(self.page.locator(button)).to_be_enabled()
        self.press(key)

    def shows(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text, use_inner_text=True)
        expect(self.page.locator(selector)).to_be_visible()

    def saved(self, client, name="a.png"):
        """The image's stored boxes in whole pixels, once the page says that it has saved."""
        expect(self.page.locator("#saved")).to_have_text("Saved")
        boxes = client.ask("GET", f"images/{id_of(name)}/labels")["boxes"]
        return [(*map(round, box[:4]), "ignore" if box[5] else box[4]) for box in boxes]


@pytest.fixture
def open_tab(browser):
    """Opens the page at an image. A script error or a request to elsewhere fails the test."""
    expect.set_options(timeout=PATIENCE_MS)
    context = browser.new_context(viewport={"width": 1280, "height": 720})
    context.set_default_timeout(PATIENCE_MS)
    errors, origins, requests = [], [], []
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("request", lambda request: requests.append(request.url))

    def open_at(client, name="a.png", size=(400, 300)):
        origins.append(client.origin)
        tab = Tab(context.new_page(), size)
        tab.page.on("dialog", lambda dialog: dialog.accept())
        tab.page.goto(f"{client.link}#{id_of(name)}" if name else client.link)
        tab.shows("#name", name or ".")
        return tab

    yield open_at
    context.close()
    assert errors == []
    assert [url for url in requests if not url.startswith((*origins, "data:"))] == []
