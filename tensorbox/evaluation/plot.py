"""Drawing `results.png`: recall against 1 - precision, as the original TensorBox plotted it."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tensorbox.evaluation.metrics import Figures, PRCurve
from tensorbox.evaluation.result import Evaluation
from tensorbox.media.drawing import class_colour

_MOST_CLASSES = 10


def write_plot(result: Evaluation, path: Path) -> None:
    """Plot the curve of all classes together, and of the ten with the most objects."""
    figure = Figure(figsize=(7, 6), dpi=120)
    figure.subplots_adjust(left=0.1, right=0.97, bottom=0.09, top=0.93)
    axes = figure.subplots()
    axes.plot([0, 1], [1, 0], color="0.75", linestyle=":", linewidth=1)  # equal error rate
    lines, names = [], []

    def add(curve: PRCurve, name: str, figures: Figures, colour: tuple, width: float) -> None:
        lines.extend(axes.plot(1 - curve.precision, curve.recall, color=colour, linewidth=width))
        if figures.f1:
            axes.plot(1 - figures.precision, figures.recall, "o", color=colour, clip_on=False)
        names.append(f"{name[:30]}: AP50 {figures.ap50:.3f}, EER {figures.equal_error_rate:.3f}")

    classes = sorted(result.scored_classes(), key=lambda each: -each[2].objects)
    overall = classes[0][1] if len(classes) == 1 else "all classes"
    add(result.diagnosis.curve(), overall, result.scores, (0.1, 0.1, 0.15), 2.2)
    for label, name, figures in classes[:_MOST_CLASSES] if len(classes) > 1 else []:
        colour = tuple(np.array(class_colour(label)) / 290)  # darker, to show on white
        add(result.diagnosis.curve(label), name, figures, colour, 1.3)

    ticks = np.linspace(0, 1, 11)
    axes.set(xlim=(-0.005, 1), ylim=(0, 1.005), xticks=ticks, yticks=ticks)
    axes.set(xlabel="1 - precision", ylabel="recall")
    axes.set_title(f"Matches at IoU {result.scores.iou_threshold:g}; dots mark the best F1")
    axes.grid(color="0.92")
    for text in axes.legend(lines, names, loc="lower right").get_texts():
        text.set_parse_math(False)  # a class name may hold dollar signs
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(path)
