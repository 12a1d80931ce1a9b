"""The order of imports, and docs that stay in step with the code."""

import ast
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tensorbox.cli import main

ROOT = Path(__file__).parents[1]
ORDER = [
    *("errors", "console", "boxes", "system", "media", "hypes"),
    *("annotations", "pages", "data", "feed", "model", "runs", "plan"),
    *("inference", "evaluation", "counting", "teaching", "training", "labelling", "cli"),
]


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name.split(".")[1] for name in names if name.startswith("tensorbox."))


def test_imports_point_up_the_list():
    wrong = [
        f"{path.relative_to(ROOT)} imports {used}"
        for path in (ROOT / "tensorbox").rglob("*.py")
        if not (part := path.relative_to(ROOT).parts[1].removesuffix(".py")).startswith("__")
        for used in imported_parts(path)
        if not used.startswith("__") and ORDER.index(used) > ORDER.index(part)
    ]
    assert wrong == []


@pytest.mark.parametrize(
    "words",
    [
        "check ~x.json",
        "convert ~x.json ~y.json",
        "train --hypes ~x.json",
        "train --resume ~x",
        "train --weights ~x",
        "evaluate --weights ~x",
        "export --weights ~x --out ~y.onnx",
        "count ~x.mp4 --weights ~y --out ~z",
        "predict ~x.jpg --weights ~y --out ~z",
    ],
)
def test_a_tilde_that_names_no_user_is_part_of_the_name(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) != 0
    assert "~x" in capsys.readouterr().err


def test_onnx_runtime_is_told_not_to_report_before_any_module_can_load_it():
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    script = "import os, sys, tensorbox; print(os.getenv('ORT_DISABLE_TELEMETRY'), *sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    setting, *modules = printed.split()
    assert setting == "1" and "onnxruntime" not in modules


def test_help_loads_nothing_heavy():
    script = """
import contextlib, sys
from tensorbox.cli import main
for command in ([], ["train"], ["evaluate"], ["predict"], ["export"], ["check"], ["convert"],
                ["count"]):
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
sys.exit(" ".join({"tensorflow", "av", "cv2", "scipy", "matplotlib"} & set(sys.modules)) or None)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("usage: tensorbox") == 8


def test_the_hypes_reference_is_current():
    page = runpy.run_path(str(ROOT / "utils/hypes_reference.py"))["page"]()
    assert (ROOT / "docs/hypes.md").read_text(encoding="utf-8") == page, (
        "run utils/hypes_reference.py"
    )


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
