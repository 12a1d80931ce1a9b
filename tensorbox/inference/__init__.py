"""Finding boxes with a trained network. Importing this does not import TensorFlow."""

from tensorbox.inference.detections import Detections
from tensorbox.inference.detector import Detector

__all__ = ["Detections", "Detector"]
