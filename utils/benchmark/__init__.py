"""Measure TensorBox: `python -m utils.benchmark SECTION`, from the checkout's folder.

A section is a module of this folder with a docstring, `add_arguments(parser)` and `run(arguments)`.
"""
