"""Turn noise into speech latents with Supertonic-3's vector estimator."""

import argparse

import numpy as np

import offchip

CHANNELS = 144


def sample(model, conditions, x, steps=8):
    """Denoise x. The graph holds both the guidance and the Euler step, so it returns the next x."""
    for step in range(steps):
        inputs = {"noisy_latent": x, "current_step": [step], "total_step": [steps]}
        (x,) = model.predict(conditions | inputs).values()
    return x


if __name__ == "__main__":
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("model", help="the vector estimator's .mlmodelc")
    cli.add_argument("conditions", help="a .npz of text_emb, text_mask, style_ttl and latent_mask")
    cli.add_argument("out", help="the .npy file to write")
    cli.add_argument("--steps", type=int, default=8)
    cli.add_argument("--seed", type=int, default=0)
    args = cli.parse_args()

    conditions = dict(np.load(args.conditions))
    frames = conditions["latent_mask"].shape[-1]
    noise = np.random.default_rng(args.seed).standard_normal((1, CHANNELS, frames), np.float32)
    latents = sample(offchip.load(args.model), conditions, noise, args.steps)
    np.save(args.out, latents)
    print(f"{args.out}: latents of shape {list(latents.shape)}")
