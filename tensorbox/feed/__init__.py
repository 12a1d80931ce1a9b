"""From annotations to batches: the data check, jitter, grids, queues and their threads."""
