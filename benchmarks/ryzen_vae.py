"""Partitions Stable Diffusion's VAE encoder for Ryzen AI, and times it at 1024x1024.

    pip install ".[diffusion]"
    python benchmarks/ryzen_vae.py

The model is downloaded from the Hugging Face Hub. Each step is the `offchip` command that is
printed, in a process of its own, so the peak memory is that of the run alone.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from diffusers import AutoencoderKL

SIZE = 1024


class LatentMean(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.vae = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse")

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.vae.encode(image).latent_dist.mean


def offchip(folder: str, command: str) -> None:
    print(f"\n$ offchip {command}", flush=True)
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "offchip", *command.split()], cwd=folder, check=True)
    print(f"({time.perf_counter() - start:.1f} s in all)", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        image = torch.zeros(1, 3, SIZE, SIZE)
        torch.onnx.export(
            LatentMean().eval(), (image,), Path(folder, "encoder.onnx"), verbose=False
        )
        offchip(folder, "partition encoder.onnx dd")
        offchip(folder, "bench dd --precision declared --runs 1 --top 0 --no-cache")


if __name__ == "__main__":
    main()
