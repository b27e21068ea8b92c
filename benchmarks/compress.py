"""Compresses a pretrained model, and measures the result on samples that the search did not see.

    pip install ".[benchmarks]"
    python benchmarks/compress.py minilm --snr 20 --work FOLDER
    python benchmarks/compress.py resnet18 --snr 20 --work FOLDER

MiniLM's samples are sentences of Python's manual. ResNet-18's are crops of the photos that come
with scikit-image and scikit-learn, and no photo is in both sets.
"""

import argparse
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import offchip
from offchip.spec import Array

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))

COUNT = 32  # of the samples in each set
PHOTOS = ("astronaut", "coffee", "chelsea", "rocket", "camera", "clock", "coins", "brick")


def sentences() -> Iterator[dict[str, Array]]:
    from pydoc_data.topics import topics

    import recipes

    tokenizer = recipes.transformers.AutoTokenizer.from_pretrained(recipes.MINILM)
    found = re.findall(r"[A-Z][a-z ,]{20,250}\.", " ".join(" ".join(topics.values()).split()))
    for text in np.random.default_rng(0).permutation(sorted(set(found)))[: 2 * COUNT]:
        tokens = tokenizer(str(text), return_tensors="np")
        yield {name: tokens[name].astype(np.int32) for name in ("input_ids", "attention_mask")}


def crops() -> Iterator[dict[str, Array]]:
    from skimage import data
    from sklearn.datasets import load_sample_images

    photos = [*(getattr(data, name)() for name in PHOTOS), *load_sample_images().images]
    rng = np.random.default_rng(0)
    for number in range(2 * COUNT):
        photo = Image.fromarray(photos[number % len(photos)]).convert("RGB")
        side = min(photo.size) * rng.uniform(0.5, 1)
        left, top = (rng.uniform(0, size - side) for size in photo.size)
        crop = photo.resize((224, 224), box=(left, top, left + side, top + side))
        yield {"image": np.asarray(crop, np.float32).transpose(2, 0, 1)[None]}


def prepared(name: str, work: Path) -> tuple[Path, ...]:
    """The package, and the folders of the seen and the unseen samples."""
    package, folders = (
        work / f"{name}.mlpackage",
        [work / f"{name}-{x}" for x in ("seen", "unseen")],
    )
    if not package.exists():
        import recipes

        recipes.converted(name, work)
    if not folders[0].exists():
        for number, sample in enumerate({"minilm": sentences, "resnet18": crops}[name]()):
            folders[number % 2].mkdir(exist_ok=True)
            np.savez(folders[number % 2] / f"{number:02}.npz", **sample)  # type: ignore[arg-type]
    return package, *folders


def outputs(package: Path, folder: Path) -> Iterator[Array]:
    model = offchip.load(package, precision="float32", engine="onnxruntime", cache=False)
    for file in sorted(folder.iterdir()):
        result = model.predict(dict(np.load(file)))
        y = list(result["label_probs"].values()) if "label" in result else result["embedding"]
        yield np.ravel(y).astype(float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=["minilm", "resnet18"])
    parser.add_argument("--work", type=Path, required=True, help="for the models and the samples")
    parser.add_argument("--target")
    for goal in ("--snr", "--agreement", "--size"):
        parser.add_argument(goal, type=float)
    options = vars(parser.parse_args())
    name, work = options.pop("name"), options.pop("work")
    package, seen, unseen = prepared(name, work)

    start = time.perf_counter()
    done = offchip.compress(package, work / f"{name}-small.mlpackage", samples=seen, **options)
    seconds = time.perf_counter() - start
    for each in done.candidates:
        mark = "chosen" if each.chosen else "ok" if each.meets_goal else ""
        print(f"{each.scheme:16} {each.bytes / 1e6:5.1f} MB {each.snr_db:6.1f} dB  {mark}")

    pairs = list(zip(outputs(package, unseen), outputs(done.path, unseen), strict=True))
    snrs = [10 * np.log10(e @ e / ((a - e) @ (a - e))) for e, a in pairs]
    alike = np.mean([a.argmax() == e.argmax() for e, a in pairs])
    print(
        f"{done.bytes / done.candidates[0].bytes:.1%} of the source, in {seconds:.0f} s. Unseen:"
        f" {min(snrs):.1f} dB at worst, median {np.median(snrs):.1f} dB, {alike:.0%} agreement"
    )


if __name__ == "__main__":
    main()
