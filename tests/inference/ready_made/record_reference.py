"""Records in `reference.json` what Hugging Face's Transformers makes of a drawn picture.

Run it in an environment of its own, with torch, torchvision, timm and transformers:

    python tests/inference/ready_made/record_reference.py
"""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

RECORDING = Path(__file__).with_name("reference.json")
NAMES = ["clock", "traffic light", "red ball"]
TEXTS = ["A photo of a Pig.", "children's hard-hats, 25 of them", "crème brûlée", "豚"]


def picture(size):
    """A clock, a traffic light and a ball before a sky, stretched to `size`."""
    image = Image.new("RGB", (640, 480), (150, 190, 235))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 380, 640, 480), (90, 130, 70))
    draw.ellipse((60, 60, 280, 280), "white", "black", 10)
    for angle in np.arange(12) * np.pi / 6:
        way = np.array([np.cos(angle), np.sin(angle)])
        draw.line([*(170 + 78 * way), *(170 + 94 * way)], "black", 5)
    draw.line((125, 135, 170, 170, 232, 125), "black", 7)
    draw.rectangle((474, 270, 486, 420), (70, 70, 70))
    draw.rounded_rectangle((440, 60, 520, 270), 12, (25, 25, 25))
    for top, colour in ((72, "red"), (137, "orange"), (202, "limegreen")):
        draw.ellipse((452, top, 508, top + 56), colour)
    draw.ellipse((280, 340, 370, 430), (210, 30, 30))
    return np.asarray(image.resize(size, Image.Resampling.BICUBIC))


def record():
    import torch
    import transformers as hf

    def listed(values):
        return values.double().numpy().round(4).tolist()

    def pixels(name, size):
        processor = hf.AutoImageProcessor.from_pretrained(name)
        return processor(picture(size), do_resize=False, return_tensors="pt").pixel_values

    torch.set_grad_enabled(False)
    name = "facebook/detr-resnet-50"
    model = hf.DetrForObjectDetection.from_pretrained(name)
    found = model(pixels(name, (600, 450)))
    scores, labels = found.logits[0].softmax(-1)[:, :-1].max(-1)
    best = scores.argsort(descending=True)[:6]
    detr = {
        "slots": best.tolist(),
        "names": [model.config.id2label[label] for label in labels[best].tolist()],
        "scores": listed(scores[best]),
        "boxes": listed(found.pred_boxes[0, best]),
        "classes": [model.config.id2label[label] for label in range(91)],
    }

    name = "google/owlvit-base-patch32"
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    prompts = [f"a photo of a {each}" for each in NAMES]
    text = tokenizer(prompts, padding="max_length", max_length=16, return_tensors="pt")
    model = hf.OwlViTForObjectDetection.from_pretrained(name)
    found = model(pixel_values=pixels(name, (768, 768)), **text)
    scores = found.logits[0].sigmoid()
    best = scores.max(-1).values.argsort(descending=True)[:6]
    owl_vit = {
        "slots": best.tolist(),
        "scores": listed(scores[best]),
        "boxes": listed(found.pred_boxes[0, best]),
        "tokens": tokenizer(TEXTS).input_ids,
    }
    values = {"transformers": hf.__version__, "detr": detr, "owl_vit": owl_vit}
    RECORDING.write_text(json.dumps(values) + "\n", encoding="utf-8")


if __name__ == "__main__":
    record()
