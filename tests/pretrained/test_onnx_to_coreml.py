"""Published ONNX models, converted to Core ML and run under "declared", against ONNX Runtime.

    pip install ".[test,pretrained]" && pip install --no-deps silero-vad==6.0.0
    pytest -m slow tests/pretrained/test_onnx_to_coreml.py -s

The models are downloaded from the Hugging Face Hub. Piper needs espeak-ng.
"""

import importlib.metadata
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
from onnx_files.test_kokoro import KOKORO, PHONEMES, cut_at_its_spectrum
from ryzen.tools import decibels

import offchip

pytestmark = pytest.mark.slow
needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
PIPER = str(Path(__file__).resolve().parents[2] / "examples" / "piper_to_wav.py")


@pytest.fixture(scope="module")
def download():
    return pytest.importorskip("huggingface_hub").hf_hub_download


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers", reason='needs `pip install ".[pretrained]"`')


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("converted")


def converted(source, package, **options):
    assert offchip.convert(source, package, **options).verified
    return offchip.load(package, precision="declared", cache=False)


def shown(name, actual, expected):
    """The docs quote these figures."""
    assert actual.shape == expected.shape
    print(f"\n{name}: {(found := decibels(actual, expected)):.1f} dB")
    return found


def test_minilm_in_fp16_with_padding(download, transformers, folder):
    source = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    model = converted(source, folder / "minilm.mlpackage")
    session = onnxruntime.InferenceSession(source)
    long = "The river rose through the night, and by morning the lower field was a lake. "
    for texts in (["Yes."], ["A cat sat on the mat.", "No.", long], [long * 12, long]):
        feed = dict(tokenizer(texts, padding=True, return_tensors="np"))
        (actual,), (expected,) = model.predict(feed).values(), session.run(None, feed)
        assert shown(f"MiniLM {expected.shape}", actual, expected) > 45


@pytest.mark.parametrize(("precision", "most_error"), [("float32", 1e-4), ("float16", 0.06)])
def test_silero_streams_at_both_rates(shared, folder, precision, most_error):
    """The model is an `If` on the rate. The limit for fp16 is that of the recording from a Mac."""
    try:
        files = importlib.metadata.distribution("silero-vad")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs `pip install --no-deps silero-vad==6.0.0`")
    source = files.locate_file("silero_vad/data/silero_vad.onnx")
    clip = shared / "corpus/coreml/silero-recorded/02_pyannote_sample.wav"
    speech, zeros = soundfile.read(clip, dtype="float32")[0][None], np.zeros((2, 1, 128), "f")
    model = converted(source, folder / "silero.mlpackage", precision=precision)
    session = onnxruntime.InferenceSession(source)
    for rate, step, context in (16_000, 512, 64), (8_000, 256, 32):
        sound, ours, theirs, pairs = speech[:, :: 16_000 // rate], zeros, zeros, []
        for start in range(0, sound.size - step - context, step):
            chunk = sound[:, start : start + step + context]
            actual, ours = model.predict({"input": chunk, "state_": ours, "sr": [rate]}).values()
            feed = {"input": chunk, "state": theirs, "sr": np.array(rate)}
            expected, theirs = session.run(None, feed)
            pairs.append((actual.item(), expected.item()))
        actual, expected = np.transpose(pairs)
        print(f"\nSilero in {precision} at {rate}: {np.abs(actual - expected).max():.2g}")
        assert expected.min() < 0.1 < 0.9 < expected.max()
        assert np.abs(actual - expected).max() < most_error


@needs_espeak
def test_piper_without_its_noise(download, folder):
    piper = runpy.run_path(PIPER)
    model = offchip.load(piper["converted"](folder), precision="declared", cache=False)
    session = onnxruntime.InferenceSession(download(piper["VOICES"], piper["VOICE"]))
    for text in ("Thank you.", "The kettle is on the stove, and the cups are in the cupboard."):
        feed = piper["inputs"](text) | {"scales": np.float32([0, 1, 0])}
        (actual,), (expected,) = model.predict(feed).values(), session.run(None, feed)
        assert shown(f"Piper {feed['input'].shape}", actual, expected) > 60


@needs_espeak
def test_whisper_transcribes_what_piper_says(transformers, folder, monkeypatch):
    from scipy.signal import resample_poly

    sentence, clip = "Thank you very much for your help.", folder / "speech.wav"
    monkeypatch.setattr("sys.argv", [PIPER, sentence, str(clip), "--folder", str(folder)])
    runpy.run_path(PIPER, run_name="__main__")
    samples, rate = soundfile.read(clip)
    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    heard = processor(
        resample_poly(samples, 16_000, rate), sampling_rate=16_000, return_tensors="pt"
    )
    tokens = whisper.generate(heard.input_features, language="en")
    assert processor.decode(tokens[0], skip_special_tokens=True).strip() == sentence


def test_kokoro_on_both_sides_of_its_phase(download, folder):
    """The phase of a nearly empty bin is noise, so two sound runs differ from there on.

    The model is therefore cut at its spectrum, and both runtimes are given the same one.
    The spectrum comes from sines of thousands of radians, which float32 holds coarsely: on the
    shorter input, ONNX Runtime with and without its optimiser agrees there to only 52 dB.
    """
    source = cut_at_its_spectrum(download(*KOKORO), folder)
    session = onnxruntime.InferenceSession(source)
    _, _, _, spectrum = (x.name for x in session.get_inputs())
    style = 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32)
    feeds = []
    for ids in ([*PHONEMES[:9], 0], PHONEMES):
        feed = {"input_ids": np.array([ids]), "style": style, "speed": np.float32([1])}
        (sound,) = onnxruntime.InferenceSession(download(*KOKORO)).run(None, feed)
        feed[spectrum] = np.ones((1, sound.size // 5 + 1, 11, 2), np.float32)  # its hop is 5
        (feed[spectrum],) = session.run(["spectrum"], feed)
        feeds.append(feed)
    shapes = {spectrum: (1, (1, 100_000), 11, 2)}
    options = {"precision": "float32", "samples": feeds[1], "shapes": shapes}
    offchip.convert(source, package := folder / "kokoro.mlpackage", **options)
    model = offchip.load(package, precision="declared", cache=False)
    for feed in feeds:
        actual = model.predict(dict(zip(model.inputs, feed.values(), strict=True)))
        waveform, before = session.run(None, feed)
        assert shown("Kokoro's spectrum", actual["spectrum"], before) > 50
        assert shown("Kokoro's waveform", actual["waveform"], waveform) > 60
