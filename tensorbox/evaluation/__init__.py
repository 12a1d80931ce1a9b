"""Scores, plots and the report."""

from tensorbox.evaluation.evaluator import evaluate
from tensorbox.evaluation.metrics import Figures, Scores

__all__ = ["Figures", "Scores", "evaluate"]
