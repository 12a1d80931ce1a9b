"""Typed settings."""

from tensorbox.hypes.loading import FORMAT_VERSION, load_hypes, updated
from tensorbox.hypes.settings import Hypes

__all__ = ["FORMAT_VERSION", "Hypes", "load_hypes", "updated"]
