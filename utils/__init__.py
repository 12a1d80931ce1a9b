"""Scripts for those who work on TensorBox. They are not part of the wheel."""
