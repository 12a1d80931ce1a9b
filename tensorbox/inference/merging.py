"""Moved to `stitching`."""

from tensorbox.inference.stitching import stitch

__all__ = ["stitch"]
