"""The classic recipe: the original TensorBox's network and losses."""
