"""Pretrained models, converted here, against PyTorch.

    pip install ".[test,pretrained]"
    pytest -m slow tests/pretrained

The models are downloaded from the Hugging Face Hub. The speech test needs espeak-ng.
"""

import importlib
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image, ImageOps

import offchip

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
# fp16 keeps 11 bits, or 66 dB a rounding. Under "declared" every op's result is rounded too.
LEAST_DB = {"fast": 50, "declared": 40}


@pytest.fixture(scope="module")
def recipes():
    pytest.importorskip("transformers", reason='needs `pip install ".[pretrained]"`')
    import torch

    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        patch.syspath_prepend(EXAMPLES)
        yield importlib.import_module("recipes")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("converted")


@pytest.fixture(scope="module")
def load(recipes, folder):
    def load(name, precision, engine="auto"):
        package = recipes.converted(name, folder)
        return offchip.load(package, precision=precision, engine=engine, cache=False)

    return load


@pytest.fixture(scope="module")
def photos(recipes):
    from sklearn.datasets import load_sample_images

    return [ImageOps.fit(Image.fromarray(x), (224, 224)) for x in load_sample_images().images]


def decibels(expected, actual):
    expected = np.asarray(expected, float)
    return 10 * np.log10(np.square(expected).sum() / np.square(expected - actual).sum())


def with_weights_of(package, network, recipes, rounded):
    """The network, given the package's weights as coremltools decompresses them, to fp16.

    Unless `rounded`, an int8 weight is instead the exact product of its code and its scale.
    """
    from coremltools.converters.mil.frontend.milproto.load import load as load_program

    def weight(op):
        if op.op_type == "const":
            return op.outputs[0].val
        if op.op_type == "constexpr_blockwise_shift_scale" and not rounded:
            return op.data.val * op.scale.val.astype(np.float32)
        return op.materialized_val_inference()

    model = recipes.ct.models.MLModel(str(package), skip_model_load=True)
    spec = model.get_spec()
    program = load_program(spec, spec.specificationVersion, model.weights_dir)
    ops = [op for op in program.functions["main"].operations if op.op_type in ("conv", "linear")]
    layers = [layer for layer in network.modules() if hasattr(layer, "weight")]
    for layer, op in zip(layers, ops, strict=True):
        layer.weight.copy_(recipes.torch.tensor(weight(op.weight.op)))
        layer.bias.copy_(recipes.torch.tensor(op.bias.val))
    return network


@pytest.mark.parametrize("engine", ["onnxruntime", "fused"])
@pytest.mark.parametrize("name", ["resnet18", "resnet18_int8", "resnet18_palette4"])
def test_resnet(recipes, load, folder, photos, name, engine):
    package, labels = recipes.converted(name, folder), recipes.imagenet_labels()
    for precision in LEAST_DB:
        model = load(name, precision, engine)
        rounded = (precision, engine) != ("fast", "fused")  # which multiplies by the int8 codes
        network = with_weights_of(package, recipes.ResNet18(), recipes, rounded)
        for photo in photos:
            pixels = recipes.torch.tensor(np.asarray(photo)).permute(2, 0, 1)[None] / 255
            expected = network(pixels)[0].numpy()
            result = model.predict({"image": photo})
            assert result["label"] == labels[expected.argmax()]
            actual = [result["label_probs"][label] for label in labels]
            assert decibels(expected, actual) > LEAST_DB[precision]
            if name == "resnet18":  # the original weights too, at the cost of their rounding
                original = recipes.ResNet18()(pixels)[0]
                assert decibels(original, actual) > LEAST_DB["declared"]


@pytest.mark.parametrize("precision", LEAST_DB)
def test_minilm_at_any_length(recipes, load, precision):
    model = load("minilm", precision)
    tokenizer = recipes.transformers.AutoTokenizer.from_pretrained(recipes.MINILM)
    bert = recipes.transformers.AutoModel.from_pretrained(recipes.MINILM)
    for text, length in [("", 2), ("A cat sleeps on the mat.", 24), ("Rain again. " * 160, 512)]:
        tokens = tokenizer(text, padding="max_length", max_length=length, return_tensors="pt")
        mean = bert(**tokens).last_hidden_state[tokens.attention_mask.bool()].mean(0)
        actual = model.predict({name: tokens[name] for name in model.inputs})["embedding"]
        assert decibels(mean / mean.norm(), actual) > LEAST_DB[precision]


@pytest.mark.parametrize("precision", LEAST_DB)
def test_distilgpt2_writes_the_same_30_tokens(recipes, load, precision):
    model, generate = (
        load("distilgpt2", precision),
        importlib.import_module("generate_text").generate,
    )
    tokenizer = recipes.transformers.AutoTokenizer.from_pretrained(recipes.GPT2)
    gpt = recipes.transformers.AutoModelForCausalLM.from_pretrained(recipes.GPT2)
    for text in ("The tallest mountain in", "Once upon a time, a small robot", "To bake bread,"):
        prompt = tokenizer(text, return_tensors="pt")
        expected = gpt.generate(**prompt, do_sample=False, max_new_tokens=30, eos_token_id=None)
        assert generate(model, prompt.input_ids[0].tolist(), 30) == expected[0, -30:].tolist()


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
@pytest.mark.parametrize("precision", LEAST_DB)
def test_whisper_transcribes_speech(recipes, load, tmp_path, precision):
    from scipy.signal import resample_poly

    sentence, clip = "Thank you very much for your help.", tmp_path / "clip.wav"
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", clip, sentence], check=True)
    samples, rate = soundfile.read(clip)
    processor = recipes.transformers.AutoProcessor.from_pretrained(recipes.WHISPER)
    whisper = recipes.transformers.WhisperForConditionalGeneration.from_pretrained(recipes.WHISPER)
    samples = resample_poly(samples, 16_000, rate)
    mel = processor(samples, sampling_rate=16_000, return_tensors="pt").input_features
    encoded = whisper.model.encoder(mel)

    audio = load("whisper_tiny_encoder", precision).predict({"mel": mel})["audio"]
    assert decibels(encoded.last_hidden_state, audio) > LEAST_DB[precision]
    decoder, tokenizer = load("whisper_tiny_decoder", precision), processor.tokenizer
    start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    tokens = tokenizer.convert_tokens_to_ids(start)
    while tokens[-1] != tokenizer.eos_token_id and len(tokens) < 30:
        mask = recipes.causal_mask(len(tokens), len(tokens))
        result = decoder.predict({"input_ids": [tokens], "causal_mask": mask, "audio": audio})
        so_far = recipes.torch.tensor([tokens])
        expected = whisper(encoder_outputs=encoded, decoder_input_ids=so_far).logits[0, -1]
        tokens.append(int(result["logits"].argmax()))
        assert tokens[-1] == expected.argmax()
    assert tokenizer.decode(tokens, skip_special_tokens=True).strip() == sentence


def test_the_examples(recipes, folder, photos, tmp_path, monkeypatch, capsys):
    def output(script, *arguments):
        monkeypatch.setattr("sys.argv", [script, *map(str, arguments), "--folder", str(folder)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    photos[1].save(tmp_path / "flower.png")
    assert "daisy" in output("classify_photo.py", tmp_path / "flower.png")
    assert "United States of America" in output("generate_text.py", "The United States of")
