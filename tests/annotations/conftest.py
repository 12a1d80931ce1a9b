import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name, **_: cache / name)


@pytest.fixture
def tree(tmp_path):
    """Write {relative path: text, bytes or an image's size}, and return the folder."""
    root = tmp_path.resolve() / "home" / "set"

    def write(files):
        for name, content in files.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, tuple):
                Image.new("RGB", content, "grey").save(path, "PNG")
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return root

    return write


@pytest.fixture(scope="session")
def contents():
    """A data set as {file name: [(class, x1, y1, x2, y2), ...]}; '~' marks an ignore region."""

    def describe(dataset):
        names = [*dataset.classes, "*"]
        return {
            each.path.name: [
                ("~" * ignore + names[label], *box)
                for box, label, ignore in zip(
                    each.boxes.tolist(), each.labels, each.ignore.tolist(), strict=True
                )
            ]
            for each in dataset.annotations
        }

    return describe
