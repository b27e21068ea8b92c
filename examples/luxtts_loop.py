"""Turn noise into a log-mel spectrogram with LuxTTS's flow decoder."""

import argparse
from itertools import pairwise

import numpy as np

import offchip

TIMES = (0, 1 / 7, 1 / 3, 3 / 5, 1)
MEL_SCALE = 10


def sample(model, conditions, x, guidance=3.0):
    """Follow the model's velocity from noise x, at time 0, to speech, at time 1."""
    for t, t_next in pairwise(TIMES):
        (v,) = model.predict(conditions | {"x": x, "t": [t], "guidance_scale": [guidance]}).values()
        x = x + (t_next - t) * v
    return x * MEL_SCALE


if __name__ == "__main__":
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("model", help="FmDecoder.mlmodelc")
    cli.add_argument("conditions", help="a .npz of text_condition, speech_condition, padding_mask")
    cli.add_argument("out", help="the .npy file to write")
    cli.add_argument("--guidance", type=float, default=3.0)
    cli.add_argument("--seed", type=int, default=0)
    args = cli.parse_args()

    conditions = dict(np.load(args.conditions))
    shape = conditions["speech_condition"].shape
    noise = np.random.default_rng(args.seed).standard_normal(shape, np.float32)
    mel = sample(offchip.load(args.model), conditions, noise, args.guidance)
    mel = mel[conditions["padding_mask"] == 0]  # this model's mask is 1 for padding
    np.save(args.out, mel)
    print(f"{args.out}: {len(mel)} frames of {mel.shape[1]} bands")
