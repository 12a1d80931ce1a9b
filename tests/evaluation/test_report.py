import json
import re
import shutil

import pytest

from tensorbox.evaluation import evaluate

pytestmark = pytest.mark.slow

HOSTILE = '</script><img src=x onerror="window.hit=1"> $\\x$ {{7*7}} 细胞'


@pytest.fixture
def report(browser, label_file, tmp_path):
    """Opens the report on some boxes, offline. Script errors and requests fail the test."""
    page, errors, requests = browser.new_page(offline=True), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_report(truth, predictions, size=(200, 200), **settings):
        evaluate(
            test_boxes=label_file(tmp_path / "data/truth.json", truth, size),
            predictions=label_file(tmp_path / "data/found.json", predictions),
            out=tmp_path / "out",
            **settings,
        )
        page.goto(shutil.copy(tmp_path / "out/report.html", tmp_path / "alone.html").as_uri())
        return page

    yield open_report
    shown = page.evaluate("document.querySelector('main')?.innerHTML ?? ''")
    page.close()
    assert not re.search(r"\b(NaN|undefined)\b", re.sub(r'"data:[^"]*"', "", shown))
    assert errors == []
    assert [url.rpartition("/")[2] for url in requests if url[:5] != "data:"] == ["alone.html"]


def live_figures(page):
    return [page.inner_text(f"#{name}") for name in ("precision", "recall", "count_error")]


def test_the_slider_moves_every_figure(report, one_of_each, tmp_path):
    page = report(*one_of_each, min_conf=0.555)
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())

    assert live_figures(page) == ["0.333", "0.400", "0.33"]
    assert page.locator("#errors b").all_inner_texts() == ["1"] * 5
    cells = page.locator("#confusion td").all_inner_texts()
    in_metrics = [number for row in metrics["confusion_matrix"]["counts"] for number in row]
    assert (
        [int(cell.strip("·") or 0) for cell in cells] == in_metrics == [1, 1, 1, 0, 1, 1, 2, 1, 0]
    )
    assert page.locator("#curves polyline").count() == 3
    assert page.locator("#worst image").count() == 2
    assert page.locator("#worst rect.duplicate").count() == 1
    assert page.locator("#gaps figcaption").inner_text().split() == ["0.85", "b", "two"]

    page.fill("#threshold", "0.9")
    assert live_figures(page) == ["1.000", "0.400", "1.00"]
    assert page.locator("#errors b").all_inner_texts() == ["3", "0", "0", "0", "0"]
    assert page.locator("#worst rect.duplicate").count() == 0

    page.select_option("#class", "b")
    assert live_figures(page) == ["1.000", "0.500", "0.33"]
    assert page.locator("#recall_by_size b").all_inner_texts() == ["0.000", "1.000"]

    page.select_option("#class", "All classes")
    page.click("#best-count")
    assert page.inner_text("#count_error") == "0.00"
    page.click("#worst button")
    assert page.locator("#zoom figcaption").all_inner_texts() == [
        "Truth: 3 objects, 2 not found",
        "Predictions: 4 boxes, 2 wrong",
    ]


def test_a_class_has_its_own_errors_images_and_gaps_and_back_undoes_the_choice(report):
    fish = [(20 * n, 0, 20 * n + 9, 9, "fish") for n in range(4)]
    truth = {f"{n}.png": fish for n in range(14)} | {"star.png": [(0, 0, 20, 20, "star")]}
    found = {f"{n}.png": [(*box, 0.9) for box in fish[:3]] for n in range(14)}
    found |= {name: [*boxes, (0, 50, 9, 59, "fish", 0.8)] for name, boxes in found.items()}
    page = report(truth, found | {"star.png": [(0, 0, 20, 20, "fish", 0.9)]}, min_conf=0.5)

    def shown():
        chosen = page.inner_text("#classes .chosen th"), page.input_value("#class")
        return *chosen, page.locator("#worst figure").count(), page.locator("#gaps figure").count()

    assert page.locator("#classes button").all_inner_texts() == ["star", "fish", "All classes"]
    assert shown() == ("All classes", "All classes", 12, 14)
    page.click("#classes tr:has-text('star') td")
    assert shown() == ("star", "star", 1, 0)
    assert page.locator("#errors b").all_inner_texts() == ["0", "0", "0", "1", "0"]
    assert page.locator("#worst rect.wrong_class").count() == 1
    assert page.inner_text("#bias") == "-100%"

    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.click("#worst button")
    assert "Wrong class" in page.inner_text("#zoom-legend")
    assert page.locator("#zoom button").evaluate("b => b.scrollWidth <= b.clientWidth")
    page.click("#zoom button")

    page.go_back()
    page.wait_for_function("!location.hash && view.label === null")
    assert shown() == ("All classes", "All classes", 12, 14)


def test_names_stay_text(report):
    image = "a&amp;b' {{x}}.png"
    truth = {image: [(0, 0, 20, 20, HOSTILE), (30, 0, 50, 20, "b")]}
    found = [(0, 0, 20, 20, "b", 0.9), (0, 0, 20, 20, HOSTILE, 0.85)]
    page = report(truth, {image: [*found, (90, 90, 120, 120, HOSTILE, 0.8)]})

    assert page.evaluate("window.hit") is None
    assert page.locator("img").count() == 0
    for panel in ("classes", "confusion", "curves", "gaps", "class"):
        assert HOSTILE in page.text_content(f"#{panel}")
    assert image in page.text_content("#worst")


@pytest.mark.parametrize(
    ("labelled", "predicted", "figures"),
    [
        ([(0, 0, 9, 9)], [], ["\N{EN DASH}", "0.000", "1.00"]),
        ([], [(0, 0, 9, 9, None, 0.9)], ["0.000", "0.000", "1.00"]),
        (
            [(0, 0, 9, 9)],
            [(0, 0, 9, 9, None, 37), (20, 0, 29, 9, None, -4)],
            ["1.000"] * 2 + ["0.00"],
        ),
    ],
)
def test_odd_results_without_images(report, labelled, predicted, figures):
    assert live_figures(report({"1.png": labelled}, {"1.png": predicted}, size=None)) == figures
