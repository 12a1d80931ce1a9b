"""The ImageNet networks that a detector starts from."""

from tensorbox.model.backbones.chain import Architecture, Backbone, Pixels
from tensorbox.model.backbones.inception import INCEPTION_V1, INCEPTION_V2
from tensorbox.model.backbones.resnet import RESNET18, RESNET50
from tensorbox.model.backbones.slim_resnet import RESNET_V1_50, RESNET_V1_101, RESNET_V2_152

__all__ = ["ARCHITECTURES", "Architecture", "Backbone", "Pixels"]

_ALL = (RESNET18, RESNET50, INCEPTION_V1, INCEPTION_V2, RESNET_V1_50, RESNET_V1_101, RESNET_V2_152)
ARCHITECTURES = {architecture.name: architecture for architecture in _ALL}
