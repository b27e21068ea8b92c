import numpy as np
import pytest
from mil import Const, literal, load, program, run
from scipy import stats

COUNT = 20_000
VECTOR = f"tensor<fp32, [{COUNT}]>"


def two_draws(kind, seeds, count=COUNT, **options):
    shape = literal([count])
    body = "\n".join(
        f"tensor<fp32, [{count}]> {name} = {kind}(shape = {shape}, seed = int32({seed}));"
        for name, seed in zip("ab", seeds, strict=True)
    )
    return load(program("", body, "a, b"), **options)


def test_distributions():
    y = run("random_uniform", VECTOR, shape=[COUNT], low=-2.0, high=3.0, seed=1)
    assert stats.kstest(y, stats.uniform(-2, 5).cdf).pvalue > 1e-3
    y = run("random_normal", VECTOR, shape=np.array([COUNT]), mean=4.0, stddev=0.5, seed=1)
    assert stats.kstest(y, stats.norm(4, 0.5).cdf).pvalue > 1e-3
    y = run("random_bernoulli", VECTOR, shape=[COUNT], prob=0.2, seed=1)
    assert set(y) == {0, 1}
    assert stats.binomtest(int(y.sum()), COUNT, 0.2).pvalue > 1e-3


@pytest.mark.parametrize("mode", ["logits", "probs"])
def test_categorical(mode):
    chances = np.array([[[0.1, 0.0, 0.9]], [[0.5, 0.3, 0.2]]])
    with np.errstate(divide="ignore"):
        x = np.log(chances) + 200 if mode == "logits" else 3 * chances
    result = f"tensor<fp32, [2, 1, {COUNT}]>"
    y = run("random_categorical", result, x=x, mode=mode, size=COUNT, seed=2)
    found = (y[..., None] == np.arange(3)).mean(-2)
    np.testing.assert_allclose(found, chances, atol=0.015)
    assert found[0, 0, 1] == 0


def test_rounding_never_reaches_the_top_of_the_range():
    bounds = {"low": Const(np.float16(0)), "high": Const(np.float16(1))}
    result = f"tensor<fp16, [{COUNT}]>"
    y = run("random_uniform", result, precision="declared", shape=[COUNT], seed=1, **bounds)
    assert 0.999 < y.max() < 1


def test_a_seed_fixes_the_sequence_of_calls():
    first, second = (two_draws("random_normal", (7, 8)) for _ in range(2))
    calls = [first.predict({})["a"] for _ in range(2)]
    assert not np.array_equal(*calls)
    np.testing.assert_array_equal([second.predict({})["a"] for _ in range(2)], calls)


@pytest.mark.parametrize("precision", ["fast", "declared"])
@pytest.mark.parametrize("seeds", [(-1, -1), (1, 2), (2**30, 2**30 + 1)])
@pytest.mark.parametrize("kind", ["random_uniform", "random_normal", "random_bernoulli"])
def test_ops_are_neither_merged_nor_folded(kind, seeds, precision):
    model = two_draws(kind, seeds, precision=precision)
    draws = [*model.predict({}).values(), *model.predict({}).values()]
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 0.06


def test_the_first_draws_of_unseeded_ops_are_not_alike():
    a, b = two_draws("random_uniform", (-1, -1), count=1).predict({}).values()
    assert abs(a - b) > 1e-3


def test_a_loop_draws_anew_on_each_pass():
    body = f"""
        int32 n, fp32 y = while_loop(loop_vars = (int32(0), fp32(0x0p+0)))
            (int32 i, fp32 total) {{ bool go = less(x = i, y = int32(1000)); }} -> (go)
            (int32 i, fp32 total) {{
                fp32 coin = random_bernoulli(shape = {literal([1])}, seed = int32(3));
                fp32 more = add(x = total, y = coin);
                int32 next = add(x = i, y = int32(1));
            }} -> (next, more);"""
    assert 430 < load(program("", body), precision="fast").predict({})["y"].item() < 570
