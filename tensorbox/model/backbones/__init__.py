"""The ImageNet networks that a detector starts from."""

from tensorbox.model.backbones.chain import Architecture, Backbone, Pixels
from tensorbox.model.backbones.resnet import RESNET18, RESNET50

__all__ = ["ARCHITECTURES", "Architecture", "Backbone", "Pixels"]

ARCHITECTURES = {architecture.name: architecture for architecture in (RESNET18, RESNET50)}
