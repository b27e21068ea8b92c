"""Convert distilgpt2 with its key-value cache as a Core ML state, and continue a prompt.

pip install ".[pretrained]"
python examples/generate_text.py "The tallest mountain in"
"""

import argparse
from pathlib import Path

import recipes
from transformers import AutoTokenizer

import offchip


def generate(model: offchip.Model, prompt: list[int], count: int) -> list[int]:
    """The likeliest next token, `count` times. The prompt goes in whole, then one token a call."""
    state, tokens, new = model.make_state(), list(prompt), prompt
    for _ in range(count):
        inputs = {"input_ids": [new], "causal_mask": recipes.causal_mask(len(new), len(tokens))}
        new = [int(model.predict(inputs, state)["logits"].argmax())]
        tokens += new
    return tokens[len(prompt) :]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Continue a prompt with distilgpt2.")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=30)
    parser.add_argument("--folder", type=Path, default=Path("converted"), help="for the package")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(recipes.GPT2)
    prompt = tokenizer.encode(arguments.prompt)
    if not 0 < len(prompt) <= recipes.CONTEXT - arguments.tokens:
        parser.error(f"the prompt and the new tokens must number from 1 to {recipes.CONTEXT}")
    model = offchip.load(recipes.converted("distilgpt2", arguments.folder))
    print(tokenizer.decode(prompt + generate(model, prompt, arguments.tokens)))
