"""Decode Pocket TTS's latents to speech with its streaming Mimi decoder."""

import argparse

import numpy as np
import soundfile

import offchip

SAMPLE_RATE = 24_000


def decode(model, latents):
    """Yield 80 ms of audio for each latent, as soon as it is ready."""
    stream = model.stream()  # finds the decoder's state, and carries it from step to step
    for latent in latents:
        # The one output that is not state. Its name changes with each conversion.
        (audio,) = stream.step({"latent": latent.reshape(1, -1)}).values()
        yield audio.ravel()


if __name__ == "__main__":
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("model", help="mimi_decoder.mlmodelc")
    cli.add_argument("latents", help="a .npy file of shape [frames, 32]")
    cli.add_argument("out", help="the .wav file to write")
    args = cli.parse_args()

    audio = np.concatenate([*decode(offchip.load(args.model), np.load(args.latents))])
    soundfile.write(args.out, audio, SAMPLE_RATE, subtype="FLOAT")
    print(f"{args.out}: {len(audio) / SAMPLE_RATE:.2f} s")
