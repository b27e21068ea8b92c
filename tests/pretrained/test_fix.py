"""Pretrained encoders that fp16 breaks, fixed without their source and held to PyTorch."""

import coremltools as ct
import numpy as np
import pytest
import torch
from repairs import codes, decibels

import offchip

transformers = pytest.importorskip("transformers", reason='needs `pip install ".[pretrained]"`')
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

INPUTS, LONGEST = ("input_ids", "attention_mask"), 128
SAMPLES = [
    "The house is wonderful.",
    "translate English to German: How old are you, and where do you live?",
    "summarize: The committee met on Tuesday, and after a long debate it postponed the vote.",
]
OTHERS = [
    "A",
    "Hi",
    "Wie geht es dir heute?",
    "Je ne sais pas pourquoi il pleut toujours le dimanche à Paris.",
    "¿Dónde está la biblioteca más cercana?",
    "Il gatto dorme sul divano tutto il giorno.",
    "Bună ziua, mă numesc Andrei și locuiesc în București.",
    "Привет, как дела?",
    "今日は天気がいいですね。",
    "Waar is het station?",
    "O rato roeu a roupa do rei de Roma.",
    "Dzień dobry, poproszę kawę z mlekiem.",
    "1 + 1 = 2; 3.14159 * 2 = 6.28318",
    "def f(x): return x ** 2",
    "!!! ??? ...",
    "Yes or no: is the sky green?",
    "Answer the following question. What is the boiling point of nitrogen?",
    "Rain again. " * 30,
    "Die Bundesregierung hat am Mittwoch einen neuen Gesetzentwurf beschlossen. " * 4,
    "It was the best of times, it was the worst of times, it was the age of wisdom. " * 6,
]


class Encoder(torch.nn.Module):
    """With the mask that transformers makes: float32's minimum at each padding token."""

    def __init__(self, kind, name, folder):
        super().__init__()
        self.model = kind.from_pretrained(name, attn_implementation="eager")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.package = folder / "model.mlpackage"
        example = [torch.tensor(x) for x in self.tokens(SAMPLES[0], 16).values()]
        shape = 1, ct.RangeDim(1, LONGEST, default=16)
        ct.convert(
            torch.jit.trace(self.eval().requires_grad_(False), example, check_trace=False),
            inputs=[ct.TensorType(name, shape, np.int32) for name in INPUTS],
            outputs=[ct.TensorType("hidden")],
            minimum_deployment_target=ct.target.iOS17,
            skip_model_load=True,
        ).save(self.package)

    def forward(self, input_ids, attention_mask):
        mask = (1 - attention_mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        return self.model(input_ids=input_ids, attention_mask=mask).last_hidden_state

    def tokens(self, text, length=None):
        options = {"padding": length and "max_length", "max_length": length or LONGEST}
        found = self.tokenizer([text], truncation=True, **{k: v for k, v in options.items() if v})
        return {name: np.int32(found[name]) for name in INPUTS}

    def worst(self, path, length=None):
        """Over the tokens of each text. What comes out at a padding token means nothing."""
        model, figures = offchip.load(path, precision="declared", cache=False), []
        for text in OTHERS:
            tokens = self.tokens(text, length)
            expected = self(*map(torch.tensor, tokens.values())).numpy()
            is_real = tokens["attention_mask"] == 1
            figures.append(decibels(expected[is_real], model.predict(tokens)["hidden"][is_real]))
        print(f"{path.name}: {np.min(figures):.1f} to {np.max(figures):.1f} dB")
        return np.min(figures)


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t5")
    return Encoder(transformers.T5EncoderModel, "google/flan-t5-small", folder)


def test_flan_t5(t5, tmp_path):
    samples = list(map(t5.tokens, SAMPLES))
    done = offchip.fix(t5.package, tmp_path / "t5.mlpackage", samples=samples)
    assert codes(done) == ["mask", "norm", "rescaling", "truncation"]
    assert t5.worst(done.path) > 40


@pytest.mark.parametrize("lengths", [[LONGEST], [32, 64, LONGEST]], ids=["fixed", "enumerated"])
def test_flan_t5_for_the_neural_engine(t5, tmp_path, lengths):
    done = offchip.fix(
        t5.package,
        tmp_path / "t5.mlpackage",
        samples=[t5.tokens(text, lengths[0]) for text in SAMPLES],
        processor="neural-engine",
        shapes={name: [(1, length) for length in lengths] for name in INPUTS},
    )
    for chip, share in done.after.neural_engine.items():
        print(chip, share)
        assert share.ops["eligible"] >= 0.95 * sum(share.ops.values())
        assert share.hand_overs <= 4
    assert min(t5.worst(done.path, length) for length in lengths[-2:]) > 40


def test_minilm_without_samples(tmp_path):
    minilm = Encoder(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2", tmp_path)
    done = offchip.fix(minilm.package, tmp_path / "minilm.mlpackage")
    assert codes(done) == ["mask"]
    assert minilm.worst(done.path, LONGEST) > 40
