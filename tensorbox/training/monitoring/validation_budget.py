"""How often a run validates."""

from tensorbox.training.monitoring.selection import LONGEST_UNVALIDATED, VALIDATIONS

__all__ = ["LONGEST_UNVALIDATED", "VALIDATIONS"]
