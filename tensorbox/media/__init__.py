"""Pixels in and out: images, video, streams, and boxes drawn on them."""
