import json
import shutil
import signal
import socket
import time

import numpy as np
import psutil
import pytest
from PIL import ExifTags, Image

from tensorbox.annotations import read_dataset
from tensorbox.cli import main
from tensorbox.labelling.importing import import_labels
from tensorbox.labelling.listing import id_of
from tensorbox.labelling.project import Project
from tensorbox.labelling.sampling import frames_of
from tensorbox.labelling.store import Store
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
        project.store.confirm_imported()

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

    wait_for(lambda: len(client.ask("POST", "disagreements")) == 3)
    assert client.ask("POST", "disagreements") == {id_of(f"{n}.png"): n % 2 for n in range(3)}
    client.ask("POST", "classes", {"id": 0, "name": "navy"})  # the model calls it blue
    suggestions = f"images/{id_of('0.png')}/suggestions"
    best, _ = client.ask("GET", suggestions)["boxes"][0]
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


def test_naming_the_first_model_again_does_not_bury_a_trained_one(command, stored, photos):
    pytest.importorskip("onnxruntime")
    with Project(photos) as project:
        classes = {name: project.store.add_class(name) for name in ("blue", "red")}
        project.store.add_model(str(stored / "model.onnx"), 0, classes)
        trained = project.store.add_model(".tensorbox/runs/first", 10, classes)
    client = command(photos, "--weights", stored / "model.onnx")
    assert client.state()["model"]["id"] == 1
    assert "Leave it out to use the model trained here" in " ".join(client.lines)
    assert Store(photos).models[-1] == trained


def test_a_failed_training_says_why_and_keeps_the_labels(serve, photos):
    client = serve(photos)
    client.save("a.png", [PIG])
    (photos / "a.png").write_text("no image")
    client.ask("POST", "training", {"minutes": 1})
    client.project.assistant.wait()
    state = client.state()
    assert state["problem"].startswith("Training failed") and "a.png" in state["problem"]
    assert (state["training"], state["classes"][0]["boxes"]) == (None, 1)
