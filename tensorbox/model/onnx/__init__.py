"""The one route from TensorFlow to ONNX Runtime, for prediction, exports and frozen encoders.

`conversion.convert` makes a model of a function, `int8.quantised` makes an 8-bit copy of it,
`cache` keeps either, and `session.Session` runs it. Only the conversion imports TensorFlow.
"""


def first_line(error: object) -> str:
    """The gist of a converter's or a runtime's error, which can run to pages."""
    return str(error).strip().partition("\n")[0].rstrip(".")[:200]
