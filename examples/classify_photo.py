"""Convert ResNet-18 and classify a photo with coremltools' own `predict`, on any system.

pip install ".[pretrained]"
python examples/classify_photo.py photo.jpg
"""

import argparse
from pathlib import Path

import coremltools as ct
import recipes
from PIL import Image, ImageOps

import offchip

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Classify a photo with ResNet-18.")
    parser.add_argument("photo")
    parser.add_argument("--folder", type=Path, default=Path("converted"), help="for the package")
    arguments = parser.parse_args()

    offchip.patch_coremltools()  # the rest is the code that one would write on a Mac

    model = ct.models.MLModel(str(recipes.converted("resnet18", arguments.folder)))
    image = ImageOps.fit(Image.open(arguments.photo).convert("RGB"), (224, 224))
    probabilities = model.predict({"image": image})["label_probs"]
    for label in sorted(probabilities, key=probabilities.get, reverse=True)[:5]:
        print(f"{probabilities[label]:.3f}  {label}")
