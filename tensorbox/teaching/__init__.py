"""`train --find`: a ready-made model labels the user's images, for a small one to learn from."""

from tensorbox.teaching.request import with_taught_labels

__all__ = ["with_taught_labels"]
