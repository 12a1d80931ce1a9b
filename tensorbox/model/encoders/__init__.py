"""The pretrained networks that turn an image into maps of features.

An encoder is one module here. It defines the layers, the end points with their strides, the
preprocessing, and the source of the published weights, and lists the result in its `ARCHITECTURES`.
Its name also goes into `BackboneName` or `SemanticName` in `tensorbox.hypes.groups`.
"""

import importlib
import pkgutil

from tensorbox.model.encoders.chain import Architecture, Encoder, Pixels

__all__ = ["ARCHITECTURES", "Architecture", "Encoder", "Pixels"]

_MODULES = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
ARCHITECTURES: dict[str, Architecture] = {
    each.name: each for module in _MODULES for each in getattr(module, "ARCHITECTURES", ())
}
