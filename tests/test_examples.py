import importlib
import random
import runpy
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
from PIL import Image, ImageDraw, ImageFont

import offchip

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture
def run(monkeypatch):
    """Run an example as from the command line."""

    def run(script, *args):
        monkeypatch.setattr(sys, "argv", [script, *map(str, args)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")

    return run


@pytest.fixture
def peer(reference, reference_bundle):
    """A reference model in plain ONNX Runtime, translated by a tool that is not offchip."""

    def load(name):
        literal = importlib.import_module("reference.literal_onnx")
        proto = literal.translate(reference_bundle(name))
        session = onnxruntime.InferenceSession(proto.SerializeToString())
        return lambda **feed: session.run(None, {k: np.float32(v) for k, v in feed.items()})[0]

    return load


def test_mimi_to_wav(run, shared, reference, reference_bundle, tmp_path):
    expected = np.load(shared / "models/mimi/expected.npz")
    np.save(tmp_path / "latents.npy", expected["latent"].reshape(-1, 32))
    run("mimi_to_wav.py", reference_bundle("mimi"), tmp_path / "latents.npy", tmp_path / "out.wav")
    audio, rate = soundfile.read(tmp_path / "out.wav")
    assert rate == 24_000
    assert reference.snr_db(expected["var_724"].ravel(), audio) >= 60


def test_supertonic_loop(run, peer, reference, reference_bundle, tmp_path):
    inputs = reference.sample_inputs("supertonic", latent=19, text=17)
    conditions = {key: inputs[key] for key in ("text_emb", "text_mask", "style_ttl", "latent_mask")}
    np.savez(tmp_path / "in.npz", **conditions)
    bundle = reference_bundle("supertonic")
    run("supertonic_loop.py", bundle, tmp_path / "in.npz", tmp_path / "out.npy")

    model = peer("supertonic")
    x = np.random.default_rng(0).standard_normal((1, 144, 19), np.float32)
    for k in range(8):
        x = model(noisy_latent=x, current_step=[k], total_step=[8], **conditions)
    assert reference.snr_db(x, np.load(tmp_path / "out.npy")) >= 60


def test_luxtts_loop_on_a_known_field(run, tmp_path):
    """The model is v = t x + guidance_scale text_condition, so the steps can be done on paper."""
    frames, one = "tensor<fp32, [1, 3, 2]>", "tensor<fp32, [1]>"
    (tmp_path / "model.mil").write_text(
        f"""program(1.3)
        {{
            func main<ios18>({one} guidance_scale, tensor<fp32, [1, 3]> padding_mask,
                    {frames} speech_condition, {one} t, {frames} text_condition, {frames} x) {{
                {frames} a = mul(x = x, y = t);
                {frames} b = mul(x = text_condition, y = guidance_scale);
                {frames} v = add(x = a, y = b);
            }} -> (v);
        }}"""
    )
    text = np.arange(6.0).reshape(1, 3, 2)
    conditions = {"text_condition": text, "speech_condition": text, "padding_mask": [[0, 0, 1.0]]}
    np.savez(tmp_path / "in.npz", **conditions)
    run("luxtts_loop.py", tmp_path / "model.mil", tmp_path / "in.npz", tmp_path / "out.npy")

    # The steps are 1/7, 4/21, 4/15 and 2/5 long, and each scales x by 1 + t dt.
    second, third, fourth = 151 / 147, 49 / 45, 31 / 25
    pushed = ((1 / 7 * second + 4 / 21) * third + 4 / 15) * fourth + 2 / 5
    noise = np.random.default_rng(0).standard_normal((1, 3, 2), np.float32)
    expected = 10 * (noise * second * third * fourth + 3 * text * pushed)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected[0, :2], rtol=1e-5)


@pytest.mark.slow
def test_luxtts_loop(run, peer, reference, reference_bundle, tmp_path):
    inputs = reference.sample_inputs("luxtts")
    conditions = {k: inputs[k] for k in ("text_condition", "speech_condition", "padding_mask")}
    np.savez(tmp_path / "in.npz", **conditions)
    run("luxtts_loop.py", reference_bundle("luxtts"), tmp_path / "in.npz", tmp_path / "out.npy")

    model = peer("luxtts")
    x = np.random.default_rng(0).standard_normal((1, 1024, 100), np.float32)
    for t, dt in [(0, 1 / 7), (1 / 7, 4 / 21), (1 / 3, 4 / 15), (3 / 5, 2 / 5)]:
        x = x + dt * model(x=x, t=[t], guidance_scale=[3], **conditions)
    assert reference.snr_db(10 * x[0, :922], np.load(tmp_path / "out.npy")) >= 60


@pytest.fixture(scope="module")
def digits():
    return offchip.load(EXAMPLES / "digits.mlpackage")


def test_the_example_image_is_a_seven(digits):
    with Image.open(EXAMPLES / "seven.png") as image:
        outputs = digits.predict({"image": image})
    assert outputs["digit"] == "7"
    assert outputs["digit_probs"]["7"] > 0.99


@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (255, 0), (70, 190)])
def test_digits_in_a_font_that_the_model_never_saw(digits, ink, paper):
    rng, right = random.Random(0), 0
    for digit in "0123456789" * 10:
        image = Image.new("L", (28, 28), paper)
        centre = (rng.randint(10, 18), rng.randint(11, 17))
        font = ImageFont.load_default(rng.randint(16, 28))  # Aileron, which Pillow carries
        ImageDraw.Draw(image).text(centre, digit, ink, font, "mm")
        right += digits.predict({"image": image})["digit"] == digit
    assert right >= 97


def test_the_digits_model_is_small():
    files = [path for path in (EXAMPLES / "digits.mlpackage").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 300_000
