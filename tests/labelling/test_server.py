import io

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from tensorbox.labelling.listing import Listing, id_of
from tensorbox.media.images import read_image

PIG = [10, 20, 110, 220, 0, False]


def test_every_address_needs_the_token(serve, photos):
    client = serve(photos)
    image = f"api/images/{id_of('a.png')}"
    for path in ("/?token={}", "/{}/static/main.js", f"/{{}}/{image}", f"/{{}}/{image}/labels"):
        assert client.fetch(path.format(client.token))[0] == 200
        for wrong in ("", client.token[:-1], client.token + "0", "%C3%A9"):
            status, content = client.fetch(path.format(wrong))
            assert status == 403 and b"whole link" in content
    assert client.fetch(f"/{image}?token={client.token}")[0] == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "site.example"},
        {"Host": "localhost.site.example"},
        {"Host": "localhost:80@site.example"},
        {"Origin": "http://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
    ids=str,
)
def test_another_host_or_origin_changes_nothing(serve, photos, headers):
    client = serve(photos)
    path = f"/{client.token}/api/classes"
    assert client.fetch(path, "POST", {"name": "fox"}, headers)[0] == 403
    assert client.fetch(path, "POST", {"name": "cow"}, {"Origin": client.origin})[0] == 200
    assert [each["name"] for each in client.state()["classes"]] == ["pig", "hen", "cow"]


def test_only_the_folders_images_are_served(serve, photos, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "outside.png")
    (photos / "notes.txt").write_text("private")
    client = serve(photos)
    names = [
        "../outside.png",
        str(tmp_path / "outside.png"),
        "notes.txt",
        "tensorbox-labels.sqlite",
    ]
    paths = [f"api/images/{each}" for name in names for each in (name, id_of(name))]
    for path in [*paths, "static/../api.py", "shared/%2e%2e/server.py"]:
        assert client.fetch(f"/{client.token}/{path}")[0] == 404, path


def test_images_are_served_as_training_reads_them(serve, photos):
    ramp = np.tile(np.linspace(0, 1, 64), (32, 1))
    Image.fromarray((1000 + 500 * ramp).astype(np.uint16)).save(photos / "deep.tif")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray((255 * ramp).astype(np.uint8)).save(photos / "turned.jpg", exif=exif)
    pillow_heif.encode("RGB", (64, 32), bytes([200, 90, 30] * 64 * 32), photos / "phone.HEIC")
    (photos / "broken.jpg").write_text("no image")
    client = serve(photos)

    for name, size in {
        "deep.tif": (64, 32),
        "turned.jpg": (32, 64),
        "phone.HEIC": (64, 32),
    }.items():
        served = Image.open(
            io.BytesIO(client.fetch(f"/{client.token}/api/images/{id_of(name)}")[1])
        )
        assert (served.size, dict(served.getexif())) == (size, {})
        assert np.abs(np.asarray(served, int) - read_image(photos / name)).max() <= 3
    error = client.ask("GET", f"images/{id_of('broken.jpg')}", answers=400)["error"]
    assert "broken.jpg: cannot read the image" in error


@pytest.mark.parametrize(
    "box",
    [
        [10, 20, 10, 220, 0, False],
        [10, 20, float("nan"), 220, 0, False],
        [10, 20, 1e30, 220, 0, False],
        [10, 20, 110, 220, 7, False],
        [10, 20, 110, 220, None, False],
        [10, 20, 110],
        "box",
    ],
    ids=str,
)
def test_a_bad_box_is_refused_and_the_earlier_ones_stay(serve, photos, box):
    client = serve(photos)
    revision = client.save("a.png", [PIG])["record"]["revision"]
    assert client.save("a.png", [box], revision=revision, answers=400)["error"]
    assert client.ask("GET", f"images/{id_of('a.png')}/labels")["boxes"] == [PIG]


def test_the_state_counts_confirmed_boxes_and_sends_only_what_changed(serve, photos):
    client = serve(photos)
    client.save("a.png", [PIG, PIG, [0, 0, 5, 5, 1, False], [0, 0, 9, 9, None, True]])
    first = client.state()
    assert [name for _, name in first["images"]] == ["a.png", "b.png", "c.png"]

    client.save("b.png", [PIG], "started")
    second = client.ask("POST", "state", {key: first[key] for key in ("revision", "listing")})
    assert (second["images"], second["changes"]) == (
        None,
        [[id_of("b.png"), "started", 2, 1, False]],
    )
    assert [each["boxes"] for each in second["classes"]] == [2, 1]

    (photos / "a.png").unlink()
    client.project.listing = Listing(photos)
    third = client.ask("POST", "state", {key: second[key] for key in ("revision", "listing")})
    assert (len(third["images"]), third["missing"], third["classes"][0]["boxes"]) == (2, 1, 0)


def test_corrections_are_added_up_for_each_model(serve, photos):
    client = serve(photos)
    client.project.store.add_model("run", 10, {"pig": 0})
    moved, spare = [20, 20, 120, 220, 0, False], [300, 0, 320, 20, 0, False]
    client.save("a.png", [PIG], offer={"model": 1, "boxes": [moved, spare]})
    client.save("b.png", [PIG, spare], offer={"model": 1, "boxes": [PIG, spare]})
    client.save("c.png", [PIG], "started", offer={"model": 1, "boxes": []})
    expected = {"trainedOn": 10, "images": 2, "boxes": 3, "corrections": 2}
    assert client.state()["efforts"] == [expected]
