"""Prediction on rasters of any size: window by window, with a preview and counts by zone."""
