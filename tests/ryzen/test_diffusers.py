"""Stable Diffusion's own modules, against AMD's reference files and against PyTorch.

    pip install ".[test,diffusion]"
    pytest -m slow tests/ryzen -s

The autoencoder is downloaded from the Hugging Face Hub.
"""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from ryzen import networks
from ryzen.tools import (
    EXPORTERS,
    Net,
    decibels,
    export,
    metas,
    op_types,
    partitioned,
    predict,
    with_decoded_weights,
)

import offchip
from offchip.formats.ryzen import report

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def diffusers():
    return pytest.importorskip("diffusers", reason='needs `pip install ".[diffusion]"`')


@pytest.fixture(scope="module")
def vae(diffusers):
    return diffusers.AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse").requires_grad_(
        False
    )


@pytest.fixture(scope="module")
def encoder(vae):
    model = Net(lambda m, x: m.vae.encode(x).latent_dist.mean)
    model.vae = vae  # afterwards, so that its norms keep their weights
    return model


def photo(size):
    from sklearn.datasets import load_sample_image

    image = ImageOps.fit(Image.fromarray(load_sample_image("china.jpg")), (size, size))
    return torch.tensor(np.asarray(image) / 127.5 - 1).float().permute(2, 0, 1)[None]


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_the_encoder_gives_amds_tables(encoder, exporter, vae_report, tmp_path):
    path = export(encoder, {"x": torch.zeros(1, 3, 1024, 1024)}, tmp_path / "e.onnx", exporter)
    folder, _ = partitioned(path)
    ours, amds = report.read(folder / "onnx_report.txt"), report.read(vae_report)
    assert sorted(ours.op_types) == sorted(amds.op_types)
    tables = report.draw(replace(ours, op_types=amds.op_types))
    assert tables.rstrip("\n") == vae_report.read_text().split("\n", 2)[2]
    counts = {"SDConv": 28, "SDGroupNorm": 22, "SDAdd": 11, "SDGemm": 4, "SDMHA_VAE": 1}
    assert op_types(folder) == counts


def test_the_encoder_agrees_with_pytorch_on_a_photo(encoder, tmp_path):
    inputs = {"x": photo(512)}
    path, expected = export(encoder, inputs, tmp_path / "e.onnx", "dynamo"), encoder(inputs["x"])
    (actual,) = predict(partitioned(path)[0], inputs)
    (nearest,) = predict(partitioned(path, rounding="nearest")[0], inputs)
    figures = {
        "against PyTorch": decibels(actual, expected),
        "given the decoded weights": decibels(actual, with_decoded_weights(encoder)(inputs["x"])),
        "rounded to nearest, against PyTorch": decibels(nearest, expected),
    }
    print(*(f"\n{name}: {figure:.1f} dB" for name, figure in figures.items()))
    assert all(
        figure >= least for figure, least in zip(figures.values(), (25, 40, 35), strict=True)
    )


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_the_decoder_partitions_and_runs(vae, encoder, exporter, tmp_path):
    decoder, inputs = Net(lambda m, z: m.vae.decode(z).sample), {"z": encoder(photo(128))}
    decoder.vae = vae
    folder, summary = partitioned(export(decoder, inputs, tmp_path / "d.onnx", exporter))
    assert (summary.npu_nodes, summary.cpu_nodes, op_types(folder)["SDResize"]) == (1, 4, 3)
    figure = decibels(*predict(folder, inputs), with_decoded_weights(decoder)(inputs["z"]))
    print(f"\ndecoder, given the decoded weights: {figure:.1f} dB")
    assert figure >= 35


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_whole_resnet_18_partitions_and_runs(exporter, tmp_path):
    torch.manual_seed(0)
    model, inputs = networks.resnet18(), {"x": photo(224)}
    path = export(model, inputs, tmp_path / "r.onnx", exporter)
    folder, _ = partitioned(path, rounding="nearest")
    assert op_types(folder) == {"SDConv": 20, "SDAdd": 8, "SDGemm": 1}
    figure = decibels(*predict(folder, inputs), model(inputs["x"]))
    print(f"\nResNet-18, rounded to nearest: {figure:.1f} dB")
    assert figure >= 30


@pytest.fixture(scope="module")
def front(diffusers):
    def forward(m, latent, timestep, pooled):
        return m.norm1(m.pos_embed(latent), emb=m.time_text_embed(timestep, pooled))[0]

    from diffusers.models import embeddings, normalization

    torch.manual_seed(0)
    return Net(
        forward,
        pos_embed=embeddings.PatchEmbed(128, 128, 2, 16, 1536, pos_embed_max_size=96),
        time_text_embed=embeddings.CombinedTimestepTextProjEmbeddings(1536, 2048),
        norm1=normalization.AdaLayerNormZero(1536),
    )


def front_inputs(w, h):
    timestep = torch.rand(2) * 1000
    return {
        "latent": torch.randn(2, 16, w, h),
        "timestep": timestep,
        "pooled": torch.randn(2, 2048),
    }


def outline(meta):
    """All of a meta that does not depend on names."""
    ops = [(op["type"], op["attrs"].keys(), op["attrs"]["out_dtypes"]) for op in meta["op_list"]]
    buffers = {label: buffer["buffer_size"] for label, buffer in meta["fused_tensors"].items()}
    tensors = [(t["dtype"], t["size_in_bytes"], t["offset"]) for t in meta["tensor_map"].values()]
    return ops, buffers, tensors, meta["dynamic_shape_list"]


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_sd3s_front_gives_the_reference_meta_which_then_runs(front, exporter, front_meta, tmp_path):
    reference = json.loads(front_meta.read_text())
    rows = [
        {key: row[key] for key in ("batch_2", "w", "h")} for row in reference["dynamic_shape_list"]
    ]
    axes = {name: {0: "batch_2"} for name in ("latent", "timestep", "pooled")}
    axes["latent"] |= {2: "w", 3: "h"}
    path = export(front, front_inputs(16, 24), tmp_path / "f.onnx", exporter, axes)
    folder, _ = partitioned(path, rows)
    (ours,) = metas(folder)
    assert outline(ours) == outline(reference)

    (cache := tmp_path / "amd" / "cache").mkdir(parents=True)
    for own, theirs in zip(
        ours["tensor_map"].values(), reference["tensor_map"].values(), strict=True
    ):
        if "file_name" in own:
            shutil.copy(folder / own["file_name"], cache.parent / theirs["file_name"])
    amds = offchip.load(shutil.copy(front_meta, cache), precision="declared")
    whole, figures = offchip.load(folder, precision="declared"), []
    for row in rows:
        inputs = front_inputs(row["w"], row["h"])
        latent, timestep, pooled = inputs.values()
        position = front.pos_embed.cropped_pos_embed(row["w"], row["h"])
        given = (
            latent.permute(0, 2, 3, 1),
            position,
            front.time_text_embed.time_proj(timestep),
            pooled,
        )
        for model, feed in (amds, dict(zip(amds.inputs, given, strict=True))), (whole, inputs):
            figures.append(decibels(*model.predict(feed).values(), front(latent, timestep, pooled)))
    print(f"\nSD3's front at {len(rows)} rows: {min(figures):.1f} to {max(figures):.1f} dB")
    assert min(figures) >= 35
