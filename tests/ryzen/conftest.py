import pytest
from cli.conftest import cli  # noqa: F401


@pytest.fixture(scope="session")
def samples(shared):
    return shared / "corpus" / "ryzenai"


@pytest.fixture(scope="session")
def front_meta(shared):
    return shared / "models" / "sd3-front" / "pos_embedprojConv_meta.json"


@pytest.fixture(scope="session")
def vae_report(shared):
    return shared / "models" / "vae-encoder" / "onnx_report.txt"


@pytest.fixture(scope="session")
def real_metas(samples):
    return {
        "1.0": samples / "meta_v1_0_matmul" / "model_matmul1_meta_a8w8.json",
        "1.4": samples / "meta_v1_4_qwen_llm" / "MatMulNBits_2_0_meta.json",
    }
