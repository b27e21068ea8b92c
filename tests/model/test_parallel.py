import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import mil
import numpy as np
import pytest

import offchip

SQUARE = mil.program("tensor<fp16, [?]> x", "tensor<fp16, [?]> y = mul(x = x, y = x);")


def test_threads_get_their_own_answers():
    model = mil.load(SQUARE)
    inputs = [np.arange(1 + n * 37, dtype=np.float32) for n in range(200)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: model.predict({"x": x})["y"], inputs))
    for x, y in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(y, x * x)


def test_a_pickle_keeps_the_options_and_outlives_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "model.mil").write_text(SQUARE)
    monkeypatch.chdir(tmp_path)
    saved = pickle.dumps(offchip.load("model.mil", precision="declared", threads=1))
    monkeypatch.chdir(tmp_path.parent)
    assert pickle.loads(saved).predict({"x": [3, 300]})["y"].tolist() == [9, np.inf]
    (tmp_path / "model.mil").unlink()
    with pytest.raises(offchip.OffchipError, match=r"model\.mil"):
        pickle.loads(saved)


def test_a_spawned_process_takes_a_model_and_a_state():
    text = mil.program(
        "state<tensor<fp16, [1]>> s, tensor<fp16, [1]> x",
        "tensor<fp16, [1]> old = read_state(input = s); tensor<fp16, [1]> y = add(x = old, y = x);",
    )
    model = mil.load(text)
    state = model.make_state()
    state.write("s", [40])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(model.predict, {"x": [2]}, state).result()["y"] == 42
        with pytest.raises(offchip.InputError, match="missing input"):
            pool.submit(model.predict, {}, state).result()
