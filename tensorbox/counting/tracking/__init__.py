"""From boxes to tracks: `linker` makes trails, and `refiner` joins and smooths them."""

from tensorbox.counting.tracking.refiner import Tracks
from tensorbox.counting.tracking.threshold import choose_threshold
from tensorbox.counting.tracking.tracker import WEAK_SHARE, LiveTracker, Tracker

__all__ = ["WEAK_SHARE", "LiveTracker", "Tracker", "Tracks", "choose_threshold"]
