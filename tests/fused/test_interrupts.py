"""A long call returns to Python every so often, so that signals are handled."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from offchip.engines.fused.runtime import plan


@pytest.fixture
def short_slices(monkeypatch):
    monkeypatch.setattr(plan, "_SLICE_CYCLES", 20_000)


@pytest.fixture
def handler():
    """Sets the handler of Ctrl-C for one test."""
    before = signal.getsignal(signal.SIGINT)
    yield lambda function: signal.signal(signal.SIGINT, function)
    signal.signal(signal.SIGINT, before)


def after_native_calls(engine, action):
    """Do `action(count)` each time that native code returns."""
    run, calls = engine._pool.run, []

    def counted(*arguments):
        run(*arguments)
        calls.append(None)
        action(len(calls))

    engine._pool.run = counted
    return calls


def layers(g, x, indices, total):
    y = g.Softmax(g.MatMul(g.Tanh(g.MatMul(x, g.Transpose(x))), x))
    return [y, g.ScatterElements(total, indices, y, reduction="add")]


@pytest.fixture
def inputs(normal):
    return [normal(300, 64), np.zeros((300, 64), np.int64), np.zeros((2, 64), np.float32)]


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_ends_one_endless_step(graphs, normal, handler, threads):
    """Each of a million sums has a million terms, which would take some minutes."""
    handler(signal.default_int_handler)
    engine = graphs.engine(
        lambda g, x: g.ReduceSum(g.Tanh(x * g.Transpose(x)), [1]),
        [normal(1, 1)],
        [["n", 1]],
        threads=threads,
    )
    ctrl_c = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    x = normal(2**20, 1)
    with pytest.raises(KeyboardInterrupt):
        ctrl_c.start()
        engine.run([x])
    x = x[:500]
    np.testing.assert_allclose(engine.run([x])[0][:, 0], np.tanh(x * x.T).sum(1), atol=1e-3)


@pytest.mark.parametrize("threads", [1, 3])
def test_slices_change_no_result(graphs, inputs, short_slices, threads):
    engine = graphs.engine(layers, inputs, threads=threads)
    calls = after_native_calls(engine, lambda _: None)
    with ThreadPoolExecutor(1) as other_thread:
        whole = other_thread.submit(engine.run, inputs).result()
    assert len(calls) == 1
    for actual, expected in zip(engine.run(inputs), whole, strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert len(calls) > 10
    assert all(cost.seconds > 0 for cost in engine.profile(inputs, 1))


def test_a_short_call_is_one_native_call(graphs, inputs):
    engine = graphs.engine(layers, inputs)
    calls = after_native_calls(engine, lambda _: None)
    engine.run(inputs)
    assert len(calls) == 1


def test_a_handler_of_the_programs_own_runs_and_the_call_goes_on(
    graphs, inputs, short_slices, handler
):
    engine, seen = graphs.engine(layers, inputs), []
    expected = engine.run(inputs)[0]
    calls = after_native_calls(engine, lambda n: n == 3 and signal.raise_signal(signal.SIGINT))
    handler(lambda *_: seen.append(len(calls)))
    np.testing.assert_array_equal(engine.run(inputs)[0], expected)
    assert seen == [3]


def test_an_interrupted_call_leaves_a_state_whole(graphs, inputs, short_slices, handler):
    handler(signal.default_int_handler)
    engine, last = graphs.engine(layers, inputs, states=1), []
    calls = after_native_calls(engine, lambda n: n in last and signal.raise_signal(signal.SIGINT))
    expected = engine.run([x.copy() for x in inputs])[1]
    last.append(2 * len(calls) - 1)
    with pytest.raises(KeyboardInterrupt):
        engine.run(inputs)
    assert not inputs[2].any()
    np.testing.assert_array_equal(engine.run(inputs)[1], expected)
