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

from tensorbox.labelling.api import server_for
from tensorbox.labelling.listing import id_of
from tensorbox.labelling.project import Project
from tensorbox.pages.server import listen

ROOT = Path(__file__).parents[2]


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

    def ask(self, method, path, body=None, expect=200):
        status, content = self.fetch(f"/{self.token}/api/{path}", method, body)
        assert status == expect, content
        return json.loads(content)

    def state(self):
        return self.ask("POST", "state", {})

    def save(self, name, boxes, status="done", revision=0, expect=200, **more):
        edit = {"revision": revision, "status": status, "boxes": boxes, **more}
        return self.ask("PUT", f"images/{id_of(name)}/labels", edit, expect)


@pytest.fixture
def serve():
    """Serves a folder from a thread. The client's `project` is the server's."""
    with ExitStack() as stack:

        def start(folder, classes=("pig", "hen")):
            project = stack.enter_context(Project(folder))
            for name in classes:
                project.store.add_class(name)
            server = server_for(project, stack.enter_context(listen(0)))
            thread = threading.Thread(target=server.run)
            thread.start()
            stack.callback(thread.join)
            stack.callback(server.stop)
            client = Client(server.link)
            client.project = project
            return client

        yield start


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
