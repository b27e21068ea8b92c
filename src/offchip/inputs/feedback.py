"""Which output of a model feeds which of its inputs at the next step.

No file records this, so it is inferred, among pairs whose shapes and types fit:

1. Names that differ by a marker are a pair: `cache` and `new_cache`, or `h_in` and `h_out`.
2. Any other output is paired with its one nearest ancestor in the graph.
3. A pair is state, unless its names or its place in the graph say that it is the signal.

A wrong guess would give wrong results in silence, so any doubt is an error that asks the user.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache

from offchip.errors import InputError, did_you_mean, listed
from offchip.spec import Interface, Spec, show_shape, usual_shape, working_dtype

# For each output, its distance in the graph from each input that it depends on.
Ancestry = Mapping[str, Mapping[str, int]]
Feedback = dict[str, str]

_BEFORE = {"past", "prev", "previous", "old", "init", "initial"}
_AFTER = {"new", "next", "present", "updated"}
_MARKERS = _BEFORE | _AFTER | {"in", "input", "i", "out", "output", "o", "n"}
_STATE = _BEFORE | {
    "state", "cache", "hidden", "cell", "h", "c", "kv", "memory", "history", "carry", "buffer",
}  # fmt: skip
_SIGNAL = {
    "audio", "wav", "wave", "waveform", "pcm", "sample", "signal", "speech", "mic", "chunk",
    "frame", "image", "mel", "spec", "spectrum", "spectrogram", "magnitude", "feature", "latent",
    "noisy", "denoised", "enhanced", "logit", "prob", "probability", "score", "token", "length",
    "len", "mask",
}  # fmt: skip
_NODES_IN_A_COUNTER = 8  # an addition and a limit, with their casts and reshapes


def infer_feedback(interface: Interface, ancestry: Ancestry) -> Feedback:
    """Map each output that is state to the input that it feeds."""
    given = {name: name for name in returned_as_given(interface)}
    fitting = {
        output: [i for i, spec in interface.inputs.items() if i not in given and _fits(out, spec)]
        for output, out in interface.outputs.items()
        if output not in given
    }
    try:
        pairs = given | _state_pairs(interface, ancestry, fitting)
    except _Doubt as doubt:
        raise InputError(_question(str(doubt), interface, fitting)) from None
    return {output: pairs[output] for output in interface.outputs if output in pairs}


def check_feedback(feedback: Mapping[str, str], interface: Interface) -> None:
    """Raise unless each output exists, and fits an input of its own."""
    if not isinstance(feedback, Mapping) or not all(
        isinstance(name, str) for pair in feedback.items() for name in pair
    ):
        raise InputError("feedback must be a dict from output names to input names.")
    sources: dict[str, str] = {}
    for output, target in feedback.items():
        if output not in interface.outputs and (
            output in interface.inputs and target in interface.outputs
        ):
            raise InputError(f"feedback maps outputs to inputs: write {target!r}: {output!r}.")
        out = _find(output, interface.outputs, "output")
        spec = _find(target, interface.inputs, "input")
        if not _fits(out, spec):
            raise InputError(
                f"output {output!r} is {_type(out)}, so it cannot feed input {target!r}, "
                f"which is {_type(spec)}."
            )
        if sources.setdefault(target, output) != output:
            raise InputError(
                f"outputs {sources[target]!r} and {output!r} both feed input {target!r}.",
                remedy="Keep one.",
            )


def returned_as_given(interface: Interface) -> list[str]:
    """The inputs that are outputs too."""
    return [name for name in interface.outputs if name in interface.inputs]


class _Doubt(Exception):
    """The evidence does not settle what is state. The message says why."""


def _state_pairs(
    interface: Interface, ancestry: Ancestry, fitting: dict[str, list[str]]
) -> Feedback:
    named = _by_name(fitting)
    unnamed = {
        output: [i for i in inputs if i not in named.values() and not _is_signal(i)]
        for output, inputs in fitting.items()
        if output not in named and not _is_signal(output)
    }
    # A model with Core ML state keeps its memory there, so only names can say that it has more.
    traced = {} if interface.states else _by_data_flow(unnamed, ancestry)
    pairs = {o: i for o, i in (named | traced).items() if _is_state(o, i) or not _is_signal(i)}
    unsure = {o: i for o, i in pairs.items() if not _is_state(o, i)}
    sure = {o: i for o, i in pairs.items() if o not in unsure}

    if unsure and not _leaves_a_signal(pairs, unsure, interface, ancestry):
        if len(unsure) > 1 or not (sure or interface.states):
            raise _Doubt(_state_or_signal(unsure))
        pairs = sure  # the state is accounted for, so the one other pair is the signal
    elif unsure.keys() & traced.keys() and sure.keys() & named.keys():
        raise _Doubt(_state_or_signal(unsure))  # an author who names some state names it all

    if not pairs and not interface.states:
        raise _Doubt("none of the model's outputs looks like state")
    if pairs and len(pairs) == len(fitting):
        raise _Doubt(_state_or_signal(pairs))
    return pairs


def _by_name(fitting: dict[str, list[str]]) -> Feedback:
    """The pairs whose names share a stem with each other alone."""
    pairs = [
        (output, i)
        for output, inputs in fitting.items()
        if not "".join(stem := _stem(output)).isdigit()  # `in_3` and `out_3` are only numbered
        for i in inputs
        if stem and _stem(i) == stem
    ]
    uses = Counter(name for pair in pairs for name in pair)
    return {output: i for output, i in pairs if uses[output] == uses[i] == 1}


def _by_data_flow(candidates: dict[str, list[str]], ancestry: Ancestry) -> Feedback:
    """Pair each output that has candidates with the nearest of them."""
    sources: dict[str, str] = {}
    for output, inputs in candidates.items():
        if not inputs:
            continue
        distances = {i: _distance(ancestry, output, i) for i in inputs}
        least = min(distances.values())
        target, *tied = (i for i in inputs if distances[i] == least)
        if tied:
            raise _Doubt(f"output {output!r} could feed any of {listed([target, *tied])}")
        if target in sources:
            raise _Doubt(f"either {sources[target]!r} or {output!r} could feed input {target!r}")
        if least == math.inf and not _is_state(output, target):
            raise _Doubt(f"output {output!r} fits input {target!r}, but does not depend on it")
        sources[target] = output
    return {output: target for target, output in sources.items()}


def _leaves_a_signal(
    pairs: Feedback, unsure: Feedback, interface: Interface, ancestry: Ancestry
) -> bool:
    """Whether, with `pairs` fed back, the other inputs still drive the model to an output.

    State is downstream of the signal: what a state affects, the signal affects too. Only a
    counter's own next value is exempt. A long computation from one input alone is no counter:
    it is more likely the length of an output.
    """
    taken = {*pairs, *pairs.values(), *returned_as_given(interface)}
    free = [spec for name, spec in interface.inputs.items() if name not in taken]
    if any(math.prod(usual_shape(interface.inputs[i])) > 1 for i in unsure.values()):
        free = [spec for spec in free if not _is_knob(spec)]

    def affected(inputs: Iterable[str]) -> set[str]:
        wanted = set(inputs)
        return {output for output, sources in ancestry.items() if not wanted.isdisjoint(sources)}

    driven = affected(spec.name for spec in free)
    counters = {o for o, i in unsure.items() if _distance(ancestry, o, i) <= _NODES_IN_A_COUNTER}
    return bool(driven - taken) and all(
        affected([i]) <= driven | (counters & {o}) for o, i in unsure.items()
    )


def _distance(ancestry: Ancestry, output: str, source: str) -> float:
    return ancestry.get(output, {}).get(source, math.inf)


def _is_knob(spec: Spec) -> bool:
    """A lone real number, such as a gain or a time, adjusts a signal and is not one."""
    real = working_dtype(spec.dtype).kind == "f"
    return real and math.prod(usual_shape(spec)) == 1 and not _is_signal(spec.name)


def _fits(output: Spec, target: Spec) -> bool:
    if output.kind != "tensor":
        return False
    if working_dtype(output.dtype).kind != working_dtype(target.dtype).kind:
        return False
    if output.shape is None or target.shape is None:
        return True
    return len(output.shape) == len(target.shape) and all(
        a == b or None in (a, b) for a, b in zip(output.shape, target.shape, strict=True)
    )


def _is_state(output: str, target: str) -> bool:
    return not (_AFTER.isdisjoint(_words(output)) and _STATE.isdisjoint(_words(target)))


def _is_signal(name: str) -> bool:
    words = set(_words(name))
    if words & (_STATE | _AFTER):
        return False
    return bool(words & _SIGNAL) or _stem(name) in (("x",), ("y",))


@lru_cache(4096)
def _stem(name: str) -> tuple[str, ...]:
    """A name without its markers. Transformers' `past_key_values.0.key` is `present.0.key`."""
    words = _words(name.replace("key_values", ""))
    return tuple(word for word in words if word not in _MARKERS)


@lru_cache(4096)
def _words(name: str) -> tuple[str, ...]:
    """The lower-case, singular words and the numbers of a name in any style."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\x00-\x7f]+", name)
    return tuple(w if w in _MARKERS else w.removesuffix("s") or w for w in map(str.lower, words))


def _find(name: str, specs: Mapping[str, Spec], kind: str) -> Spec:
    if name not in specs:
        hint = did_you_mean(name, specs) or f" Its {kind}s are {listed(specs)}."
        raise InputError(f"feedback names {name!r}, but the model has no such {kind}.{hint}")
    return specs[name]


def _state_or_signal(pairs: Feedback) -> str:
    shown = ", ".join(f"{target!r} to {output!r}" for output, target in pairs.items())
    return f"the path from {shown} may be state or may be the signal"


def _question(reason: str, interface: Interface, fitting: dict[str, list[str]]) -> str:
    candidates = [
        f"\n  {output!r} ({_type(interface.outputs[output])}) could feed {listed(inputs)}"
        for output, inputs in fitting.items()
        if inputs
    ]
    if not candidates:
        return (
            "nothing can be fed back: no output has the shape and type of an input. "
            "Call predict(), or pass feedback={} for independent steps."
        )
    return (
        f"cannot tell what to feed back: {reason}. Pass feedback={{output: input, ...}}, "
        f"or feedback={{}} for none. The candidates are:{''.join(candidates)}"
    )


def _type(spec: Spec) -> str:
    return f"{spec.dtype.name} {show_shape(spec.shape)}" if spec.kind == "tensor" else spec.kind
