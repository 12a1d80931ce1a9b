"""How quickly this CPU multiplies in 8 bits, which differs tenfold between old and new ones."""

import timeit

import numpy as np

_USUAL_RATE = 300e9  # multiplications a second, about those of two cores with VNNI
_ROWS, _WIDTH, _PRODUCTS = 1024, 768, 4


def slowness() -> float:
    """How many times as long this CPU takes as a recent one: 1 or more. It is timed just now."""
    from tensorbox.model.int8.graph import FUSED, Graph  # `check` seldom needs ONNX Runtime

    graph, x = Graph([_ROWS, _WIDTH]), Graph.INPUT
    weights, scales = np.eye(_WIDTH, dtype=np.int8), np.ones(_WIDTH, np.float32)
    for _ in range(_PRODUCTS):
        x = graph.add("DynamicQuantizeMatMul", x, weights, scales, domain=FUSED)
    run, values = graph.compiled([x]), np.ones((_ROWS, _WIDTH), np.float32)
    seconds = min(timeit.repeat(lambda: run(values), number=1, repeat=5))
    return max(1, seconds * _USUAL_RATE / (_PRODUCTS * _ROWS * _WIDTH**2))
