"""From images to boxes with a trained model."""
