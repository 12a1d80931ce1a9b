import json
import shutil
import signal
import socket
import time
from unittest.mock import MagicMock

import numpy as np
import psutil
import pytest
from PIL import ExifTags, Image

from tensorbox.annotations import read_dataset
from tensorbox.cli import main
from tensorbox.labelling import worker
from tensorbox.labelling.assistant import Loaded
from tensorbox.labelling.importing import import_labels
from tensorbox.labelling.listing import id_of
from tensorbox.labelling.project import Project
from tensorbox.labelling.sampling import frames_of
from tensorbox.labelling.trainer import verdict
from tensorbox.media.video import VideoWriter

PIG = [10, 20, 110, 220, 0, False]
WITHOUT_TENSORFLOW = (
    "-c",
    "import sys; sys.modules['tensorflow'] = None; import tensorbox.__main__",
)


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def refusal(capsys, *words):
    assert main(["label", "--no_browser", "--port", "0", *map(str, words)]) == 1
    return capsys.readouterr().err


def test_bad_input_gets_a_message(photos, tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    (tmp_path / "clip.mp4").write_text("no video")
    Image.new("RGB", (8, 8)).save(tmp_path / "other.png")
    (tmp_path / "other.json").write_text('[{"image_path": "other.png", "rects": []}]')
    assert "no such folder or video" in refusal(capsys, tmp_path / "gone")
    assert "holds no images" in refusal(capsys, tmp_path / "empty")
    assert "is one image" in refusal(capsys, photos / "a.png")
    assert "cannot read the video" in refusal(capsys, tmp_path / "clip.mp4")
    assert "none of its images" in refusal(capsys, photos, "--labels", tmp_path / "other.json")
    assert "gone_run" in refusal(capsys, photos, "--weights", tmp_path / "gone_run")
    assert "Choose another --port" in refusal(capsys, photos, "--port", 70_000)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --port" in refusal(capsys, photos, "--port", taken.getsockname()[1])
    with Project(photos):
        assert "another `tensorbox label` has it open" in refusal(capsys, photos)
    assert list((tmp_path / "empty").iterdir()) == []


def test_a_killed_server_loses_nothing_and_a_new_one_follows_the_folder(command, photos):
    first = command(photos, "--classes", " pig, hen,,Pig")
    listening = psutil.Process(first.process.pid).net_connections()
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
    first.save("a.png", [PIG])
    first.process.kill()
    first.process.wait()

    second = command(photos)
    assert second.token != first.token
    assert len(second.lines) == 1  # the store is not reported as a stray file
    assert second.ask("GET", f"images/{id_of('a.png')}/labels")["boxes"] == [PIG]
    assert [each["name"] for each in second.state()["classes"]] == ["pig", "hen"]
    (photos / "more").mkdir()
    (photos / "b.png").rename(photos / "more/d.png")
    wait_for(lambda: [n for _, n in second.state()["images"]] == ["a.png", "c.png", "more/d.png"])

    second.process.send_signal(signal.SIGINT)
    assert "Stopped with 1 confirmed image" in second.process.stdout.read()
    assert second.process.wait() == 0


def test_imported_labels_are_drafts_and_keep_the_way_up_that_they_were_drawn(photos, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (400, 300)).save(photos / "turned.jpg", exif=exif)
    coco = {
        "images": [{"id": 1, "file_name": "pens/turned.jpg", "width": 400, "height": 300}],
        "categories": [{"id": 1, "name": "Pig"}, {"id": 2, "name": "cow"}],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": 1, "bbox": [350, 0, 50, 20]},
            {"id": 2, "image_id": 1, "category_id": 2, "bbox": [0, 0, 9, 9], "iscrowd": 1},
        ],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    with Project(photos) as project:
        project.store.add_class("pig")
        import_labels(read_dataset(tmp_path / "coco.json"), project)
        assert project.summaries()["turned.jpg"].status == "imported"
        project.store.confirm_imported(["turned.jpg"])

    dataset = read_dataset(photos)
    (image,) = dataset.annotations
    assert (dataset.classes, image.size) == (("pig", "cow"), (400, 300))
    assert image.boxes.tolist() == [[350, 0, 400, 20], [0, 0, 9, 9]]
    assert (image.labels.tolist(), image.ignore.tolist()) == ([0, 1], [False, True])
    assert (tmp_path / "coco.json").read_text() == json.dumps(coco)


def test_a_video_gives_one_frame_of_each_scene_and_is_sampled_once(tmp_path):
    writer = VideoWriter(tmp_path / "clip.mp4", 4)
    for number, grey in enumerate([20] * 30 + [120] * 2 + [220] * 8):
        writer.write(np.full((48, 64, 3), grey, np.uint8), number / 4)
    writer.close()

    folder = frames_of(tmp_path / "clip.mp4")
    frames = sorted(folder.iterdir())
    assert [np.mean(Image.open(frame)) for frame in frames] == pytest.approx([20, 120, 220], abs=3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clip.mp4", "clip_mp4_frames"]
    frames[0].unlink()
    assert sorted(frames_of(tmp_path / "clip.mp4").iterdir()) == frames[1:]


@pytest.mark.slow
def test_the_loop_runs_without_tensorflow_in_the_server(command, stored, tmp_path):
    folder = shutil.copytree(stored / "squares", tmp_path / "squares")
    labels = json.loads((folder / "boxes.json").read_text())
    labels[1]["rects"].pop()
    (folder / "boxes.json").write_text(json.dumps(labels))
    words = ["--weights", stored / "run", "--labels", folder / "boxes.json"]
    client = command(folder, *words, python=WITHOUT_TENSORFLOW)

    wait_for(lambda: len(client.ask("POST", "review")) == 3)
    priorities = client.ask("POST", "review")
    assert max(priorities, key=priorities.get) == id_of("1.png")
    client.ask("PUT", "classes", {"id": 0, "name": "navy"})  # the model calls it blue
    suggestions = f"images/{id_of('0.png')}/suggestions"
    best, *_ = client.ask("GET", suggestions)["boxes"][0]
    assert best[:4] == pytest.approx([36, 10, 56, 30], abs=2) and best[4] == 0
    assert "nothing to learn" in client.ask("POST", "training", {"minutes": 1}, 400)["error"]
    client.ask("POST", "confirm-imported")

    client.ask("POST", "training", {"minutes": 60})
    assert "Wait for it" in client.ask("POST", "training", {"minutes": 1}, 400)["error"]
    client.ask("DELETE", "training")
    wait_for(lambda: not (state := client.state())["training"] and not state["loading"])
    assert (client.state()["problem"], client.state()["model"]["id"]) == ("", 1)

    client.ask("POST", "training", {"minutes": 0.01})
    client.ask("POST", "classes", {"name": "added meanwhile"})
    wait_for(lambda: (state := client.state())["problem"] or state["model"]["id"] == 2)
    wait_for(lambda: not client.state()["loading"])
    state = client.state()
    assert (state["problem"], state["model"]["images"]) == ("", 3)
    assert "too short to learn much" in state["model"]["note"]
    assert client.ask("GET", suggestions)["model"] == 2
    assert len(client.state()["images"]) == 3  # the run's pictures are not the user's

    client.ask("POST", "training", {"minutes": 60})
    children = psutil.Process(client.process.pid).children()
    client.process.kill()

    def has_ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(children) == 2
    wait_for(lambda: all(map(has_ended, children)))


def test_an_older_model_serves_only_while_it_is_named(command, stored, photos):
    shutil.copy(stored / "model.onnx", photos / "trained.onnx")
    with Project(photos) as project:
        classes = {name: project.store.add_class(name) for name in ("blue", "red")}
        project.store.add_model("trained.onnx", 10, classes)
    first = command(photos, "--weights", stored / "model.onnx")
    assert first.state()["model"]["images"] == 0
    assert "Leave it out to use the model trained here" in " ".join(first.lines)
    first.process.kill()
    first.process.wait()
    second = command(photos)
    assert wait_for(lambda: second.state()["model"])["images"] == 10


@pytest.mark.parametrize("was_given", [False, True])
def test_training_keeps_an_unusual_network_only_if_the_user_brought_it(
    photos, stored, monkeypatch, was_given
):
    started = []
    monkeypatch.setattr(worker, "start", lambda *words, **_: started.extend(words) or MagicMock())
    with Project(photos) as project:
        if was_given:
            project.store.add_model("own", 0, {})
        tiny = project.store.add_model(str(stored / "run"), 10, {})
        project.assistant.loaded = Loaded(tiny, MagicMock(), "")
        project.assistant.train([], 20)
    assert (stored / "run" in started) == was_given
    assert project.store.file in started  # the folder may hold labels that nobody has confirmed


@pytest.mark.slow
def test_find_suggests_from_the_first_image(command, shared, tmp_path):
    shutil.copy(min((shared / "datasets/adl-rundle/val").rglob("*.jpg")), tmp_path / "street.jpg")
    client = command(tmp_path, "--find", "person")
    assert [each["name"] for each in client.state()["classes"]] == ["person"]
    found = client.ask("GET", f"images/{id_of('street.jpg')}/suggestions")["boxes"]
    assert 3 <= sum(margin >= 1 for *_, margin in found) <= 20


def test_the_same_command_after_a_renaming_gives_the_same_classes(command, photos, write_boxes):
    labels = write_boxes(
        "old.json", {photos / "a.png": [[0, 0, 9, 9, "pig"], [9, 9, 20, 20, "ox"]]}
    )
    with Project(photos) as project:
        import_labels(read_dataset(labels), project)
        ox, pig = map(project.store.classes.id_of, ("ox", "pig"))
        project.store.change_classes(lambda classes: classes.renamed(pig, "sow").without(ox, None))
    client = command(photos, "--classes", "pig,ox", "--labels", labels)
    assert [(each["name"], each["allBoxes"]) for each in client.state()["classes"]] == [("sow", 1)]
    assert "The class 'pig' is now 'sow'." in client.lines


def test_a_sample_opens_alone_with_its_saved_predictions(command, photos, write_boxes, capsys):
    rows = [[0, 0, 9, 9, "pig", 0.37], [20, 20, 40, 40, "hen", 0.9]]
    found = write_boxes("found.json", dict.fromkeys(sorted(photos.iterdir()), rows))
    sample = found.with_name("sample.txt")
    sample.write_text(f"\ufeff{photos / 'c.png'}\r\n\r\npens/../pens/a.png\r\n", "utf-8")
    client = command(photos, "--only", sample, "--predictions", found)
    state = client.state()
    assert [name for _, name in state["images"]] == ["a.png", "c.png"]
    names = {each["id"]: each["name"] for each in state["classes"]}
    shown = client.ask("GET", f"images/{id_of('c.png')}/suggestions")["boxes"]
    assert [[*box[:4], names[box[4]], score] for box, score, margin in shown if margin >= 1] == rows
    client.process.kill()
    client.process.wait()

    sample.write_text("pens/a.png\npens/gone.png")
    assert "sample.txt, line 2" in refusal(capsys, photos, "--only", sample)


@pytest.mark.parametrize(
    ("steps", "images", "words"),
    [(2, 30, "too short"), (900, 1, "1 test image would mean nothing"), (900, 30, "AP50 0.61")],
)
def test_a_score_is_shown_only_where_it_means_something(tmp_path, steps, images, words):
    lines = [{"step": 1, "test/AP50": 0.61}, {"step": steps, "test/AP50": 0.5}]
    (tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (tmp_path / "best.json").write_text(json.dumps({"step": 1, "images": images}))
    assert words in verdict(tmp_path)


def test_a_failed_training_says_why_and_keeps_the_labels(serve, photos):
    client = serve(photos)
    client.save("a.png", [PIG])
    (photos / "a.png").write_text("no image")
    client.ask("POST", "training", {"minutes": 1})
    client.project.assistant.wait()
    state = client.state()
    assert state["problem"].startswith("Training failed") and "a.png" in state["problem"]
    assert (state["training"], state["classes"][0]["boxes"]) == (None, 1)
