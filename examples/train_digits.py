"""Train a small digit classifier on fonts, and save it as digits.mlpackage, with seven.png.

    apt install fonts-cantarell fonts-comic-neue fonts-crosextra-caladea \\
        fonts-dejavu fonts-freefont-ttf fonts-lato fonts-open-sans fonts-urw-base35
    python train_digits.py

It needs PyTorch, and about a minute of one core.
"""

import argparse
import random
from pathlib import Path

import coremltools as ct
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import nn

SIDE = 28
TRAINING_FONTS = (
    "C059", "Cantarell", "ComicNeue", "DejaVuSans", "DejaVuSerif", "FreeMono", "FreeSans",
    "FreeSerif", "Nimbus", "P052", "URWBookman", "URWGothic",
)  # fmt: skip
HELD_OUT_FONTS = ("Caladea", "Lato", "OpenSans")


class Digits(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs, stride):
            conv = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
            return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())

        self.features = nn.Sequential(
            block(1, 16, 1), block(16, 32, 2), block(32, 48, 2), block(48, 64, 1)
        )
        self.classify = nn.Linear(64, 10)

    def forward(self, image):
        # Distance from the mean grey is the same for dark on light as for light on dark.
        ink = (image - image.mean((2, 3), keepdim=True)).abs()
        ink = ink / (ink.amax((2, 3), keepdim=True) + 0.01)
        return self.classify(self.features(ink).mean((2, 3)))


def find_fonts(folder, families):
    files = sorted(folder.rglob("*.[ot]tf"), key=lambda file: file.name)
    for family in families:
        if not any(file.name.startswith(family) for file in files):
            raise SystemExit(f"{folder} has no {family} font. See --help.")
    return [file for file in files if file.name.startswith(families)]


def glyph(font, digit):
    """A digit in white on black, cropped to its ink."""
    canvas = Image.new("L", (160, 160))
    ImageDraw.Draw(canvas).text((80, 80), str(digit), 255, ImageFont.truetype(font, 80), "mm")
    return canvas.crop(canvas.getbbox())


def scatter(ink):
    """A glyph at a random angle, size and place, in random greys of either polarity."""
    ink = ink.rotate(random.uniform(-12, 12), Image.Resampling.BILINEAR, expand=True)
    ink = ink.crop(ink.getbbox())
    height = random.randint(9, SIDE)
    width = round(ink.width * height / ink.height * random.uniform(0.65, 1.35))
    ink = ink.resize((min(max(width, 2), SIDE), height), Image.Resampling.BILINEAR)
    canvas = Image.new("L", (SIDE, SIDE))
    canvas.paste(ink, (random.randint(0, SIDE - ink.width), random.randint(0, SIDE - height)))
    greys = random.sample([random.uniform(0, 0.35), random.uniform(0.65, 1)], 2)
    return np.interp(canvas, [0, 255], greys).astype(np.float32)


def dataset(fonts, size):
    glyphs = [(glyph(font, digit), digit) for font in fonts for digit in range(10)]
    inks, labels = zip(*random.choices(glyphs, k=size), strict=True)
    images = torch.from_numpy(np.stack([scatter(ink) for ink in inks]))[:, None]
    noise = torch.randn_like(images) * torch.rand(size, 1, 1, 1) * 0.03
    return (images + noise).clamp(0, 1), torch.tensor(labels)


def train(images, labels, epochs=3, batch=64):
    net = Digits().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(net.parameters())
    steps = epochs * -(-len(images) // batch)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for _ in range(epochs):
        for rows in torch.randperm(len(images)).split(batch):
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(images[rows]), labels[rows]).backward()
            optimiser.step()
            schedule.step()
    return net.eval()


def convert(net):
    model = ct.convert(
        torch.jit.trace(nn.Sequential(net, nn.Softmax(1)).eval(), torch.zeros(1, 1, SIDE, SIDE)),
        inputs=[ct.ImageType("image", (1, 1, SIDE, SIDE), scale=1 / 255, color_layout="G")],
        classifier_config=ct.ClassifierConfig(list("0123456789"), "digit"),
        minimum_deployment_target=ct.target.iOS16,
        compute_precision=ct.precision.FLOAT16,
        skip_model_load=True,
    )
    model.short_description = "Reads one printed digit. Trained on fonts by train_digits.py."
    model.license = "Apache-2.0"
    model.input_description["image"] = "One digit, dark on light or light on dark"
    return model


def main():
    cli = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    cli.add_argument("--fonts", type=Path, default=Path("/usr/share/fonts"))
    cli.add_argument("--out", type=Path, default=Path(__file__).parent)
    args = cli.parse_args()
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)

    fonts, held_out = find_fonts(args.fonts, TRAINING_FONTS), find_fonts(args.fonts, HELD_OUT_FONTS)
    net = train(*dataset(fonts, 40_000))
    images, labels = dataset(held_out, 5_000)
    with torch.no_grad():
        accuracy = (net(images).argmax(1) == labels).float().mean()
    print(f"{accuracy:.2%} right on {len(labels)} images from {len(held_out)} held-out fonts")

    convert(net).save(str(args.out / "digits.mlpackage"))
    seven = glyph(next(font for font in held_out if font.stem == "Lato-Regular"), 7)
    margins = ((84 - seven.width) // 2, (84 - seven.height) // 2)
    canvas = Image.new("L", (84, 84))
    canvas.paste(seven, margins)
    ImageOps.invert(canvas).resize((SIDE, SIDE)).save(args.out / "seven.png")


if __name__ == "__main__":
    main()
