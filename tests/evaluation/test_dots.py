import json

import pytest
from PIL import Image

from tensorbox.cli import main


@pytest.mark.parametrize(("shift", "recall"), [(0, 1), (9, 1), (11, 0.5)])
def test_a_box_of_any_size_is_right_within_half_a_point_size(tmp_path, capsys, shift, recall):
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg")
    (tmp_path / "dots.csv").write_text("image,x,y\na.jpg,50,50\na.jpg,150,50")
    boxes = [(48, 48, 52, 52), (110 + shift, 10, 190 + shift, 90)]
    rects = [dict(zip(("x1", "y1", "x2", "y2"), box, strict=True), score=0.9) for box in boxes]
    (tmp_path / "found.json").write_text(json.dumps([{"image_path": "a.jpg", "rects": rects}]))
    words = "--predictions", tmp_path / "found.json", "--test_boxes", tmp_path / "dots.csv"
    assert (
        main(["evaluate", *map(str, words), "--point_size", "20", "--out", str(tmp_path / "o")])
        == 0
    )
    assert json.loads((tmp_path / "o/metrics.json").read_text())["recall"] == recall
    assert "distance from the dot" in capsys.readouterr().out
