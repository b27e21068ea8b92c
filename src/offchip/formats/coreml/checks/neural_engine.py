"""Which ops the Neural Engine cannot take, by public reports. Not where Core ML will put them.

docs/neural-engine.md lists the rules, and sets their results beside measurements.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from offchip.base.origin import Origin
from offchip.checks.eligibility import CHIPS, STATUSES, Eligibility, Share, Status, Verdict
from offchip.checks.findings import Code, Finding
from offchip.formats.coreml.checks.neural_engine_types import FIX, TypeRules
from offchip.formats.coreml.checks.shapes import Survey
from offchip.formats.coreml.checks.sites import Site, Tensor, is_constant
from offchip.formats.coreml.mil.program import Operation, TensorType
from offchip.formats.coreml.pipeline import CLASSIFICATION, HANDOVER
from offchip.formats.coreml.suppression import SUPPRESSION
from offchip.spec import Interface, Shape

_NO_PATH = {"lstm", "gru", "rnn", "logical_and", "logical_or", "logical_xor", "mod", "reduce_prod"}
_NO_PATH |= {"one_hot", "non_zero", "shape", "band_part", "reverse_sequence", "sliding_windows"}
_NO_PATH |= {"tan", "asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh", "cond", "while_loop"}
_NO_PATH |= {"random_normal", "random_bernoulli", "random_categorical", "make_list"}
_FIRST_CHIP = {
    **dict.fromkeys(("crop_resize", "resample", "affine", "topk", "argsort", "gather_nd"), "M2"),
    **dict.fromkeys(("sin", "cos", "reduce_argmin", "random_uniform"), "M3"),
}
_DISPUTED = {"gather", "gather_along_axis", "slice_update", "cumsum", "reduce_argmax"}
_DISPUTED |= {"gather_nd", "crop_resize", "reduce_argmin", "random_uniform", "argsort"}
_UNREPORTED = {"classify", "conv_quantized", SUPPRESSION}
_MOST_ENUMERATED = 128
LONGEST_AXIS, LARGEST_KERNEL = 16384, (13, 29)  # that every chip takes; a kernel's width is first
_MOST_ELEMENTS = 2**26  # the power of two below the 93 million of the one report
_STATE_WIDTH_STEP = 32
_CLASSIC = Verdict("blocked", "only networks can run on it, and this is a classic model")
_CODES: dict[Status, Code] = {
    "uncertain": "neural-engine-uncertain",
    "blocked": "neural-engine-blocked",
}


Verdicts = dict[Site, dict[str, Verdict]]  # by chip


def judge(program: Sequence[Site], interface: Interface, surveys: Sequence[Survey]) -> Verdicts:
    sizes = max(surveys, key=lambda survey: survey.largest).shapes if surveys else {}
    whole_model, types = list(_flexibility(interface)), TypeRules(program, interface)
    ops = {}
    for site in program:
        if any(isinstance(y.type, TensorType) and y.type.tabular for y in site.results):
            ops[site] = dict.fromkeys(CHIPS, _CLASSIC)
        elif not is_constant(site.operation) and site.kind not in (HANDOVER, CLASSIFICATION):
            shapes = {
                x.name: sizes.get((x.producer, x.name), x.shape or ()) for x in _tensors(site)
            }
            ops[site] = {
                chip: _gravest([*whole_model, *types.verdicts(site), *_rules(site, shapes, chip)])
                for chip in CHIPS
            }
    return ops


def eligibility(ops: Verdicts, flops: Mapping[Origin, int]) -> Eligibility:
    by_origin = [(site.origin, verdicts) for site, verdicts in ops.items()]
    return Eligibility(by_origin, {chip: _share(ops, chip, flops) for chip in CHIPS})


def notes(ops: Verdicts, flops: Mapping[Origin, int]) -> Iterator[Finding]:
    """Of several ops with one verdict, the worst has the largest size, or else the most work."""
    for site, verdicts in ops.items():
        for verdict in dict.fromkeys(verdicts.values()):
            if verdict.status != "eligible":
                chips = [chip for chip in CHIPS if verdicts[chip] == verdict]
                on = "every chip" if len(chips) == len(CHIPS) else ", ".join(chips)
                message = f"{verdict.status.capitalize()} on {on}: {verdict.reason}."
                extent = verdict.size or flops.get(site.origin, 0)
                yield site.finding(_CODES[verdict.status], "note", message, verdict.remedy, extent)


def _gravest(verdicts: Sequence[Verdict]) -> Verdict:
    return max(verdicts, key=lambda v: STATUSES.index(v.status), default=Verdict("eligible"))


def _flexibility(interface: Interface) -> Iterator[Verdict]:
    remedy = f"Fix the shapes, or list at most {_MOST_ENUMERATED}: give each to {FIX} with --shape."
    for spec in interface.inputs.values():
        if len(spec.enumerated) > _MOST_ENUMERATED:
            yield Verdict("blocked", "the model has too many enumerated shapes", remedy)
        elif not spec.enumerated and (spec.shape is None or None in spec.shape):
            yield Verdict("blocked", "the model has flexible shapes, given as a range", remedy)


def _rules(site: Site, shapes: Mapping[str, Shape], chip: str) -> Iterator[Verdict]:
    kind = site.kind
    if kind in _NO_PATH or kind.startswith(("scatter", "list_")):
        remedy = f"{FIX} makes a small one a mask." if kind.startswith("scatter") else None
        yield Verdict("blocked", f"there is no Neural Engine form of {kind}", remedy)
    if chip < _FIRST_CHIP.get(kind, chip):
        yield Verdict("blocked", f"{kind} needs {_FIRST_CHIP[kind]} or later")
    if kind in _DISPUTED:
        yield Verdict("uncertain", f"sources disagree on {kind}")
    if "state" in kind and (state := site.argument("input")):
        yield from _state_width(shapes[state.name])
    if kind in _UNREPORTED or "state" in kind:
        yield Verdict("uncertain", f"no source covers {kind}")
    if chip == "M1" and kind.startswith(("resize", "upsample")):
        yield Verdict("uncertain", "resizing has no hardware of its own before M2")
    for x in _tensors(site):
        if not x.is_constant:
            yield from _sizes(shapes[x.name], chip)
    if (data := site.argument("x")) is not None:
        yield from _settings(site, shapes[data.name], shapes, chip)


def _state_width(shape: Shape) -> Iterator[Verdict]:
    if shape and (width := shape[-1]) and width % _STATE_WIDTH_STEP:
        reason = (
            f"its state's last axis is {width:,}, and a model is reported to fail there unless"
            f" that is a multiple of {_STATE_WIDTH_STEP}"
        )
        yield Verdict("uncertain", reason, "Pad the state, or keep the model on the CPU and GPU.")


def _sizes(shape: Shape, chip: str) -> Iterator[Verdict]:
    if len(shape) > 5:
        yield Verdict("blocked", "a tensor has more than five axes", "Merge some axes.")
    spatial = 65536 if chip >= "M4" else LONGEST_AXIS
    limits = spatial, spatial, 65536, spatial, 65536  # from the last axis: W, H, C, D, N
    for size, limit in zip(reversed(shape), limits, strict=False):
        if size and size > limit:
            reason = f"an axis of {size:,} is over the limit of {limit:,}"
            yield Verdict(
                "blocked", reason, "Split the axis in two, or the work into chunks.", size
            )
    if (count := math.prod(size or 1 for size in shape)) > _MOST_ELEMENTS:
        reason = (
            f"a tensor has {count:,} elements, and the compiler is reported to fail on an input of"
            " 93 million"
        )
        yield Verdict("uncertain", reason, "Work on tiles or chunks.", count)


def _settings(site: Site, x: Shape, shapes: Mapping[str, Shape], chip: str) -> Iterator[Verdict]:
    match site.kind:
        case "linear" if len(x) >= 5:
            yield Verdict("blocked", "linear takes at most four axes", f"{FIX} merges some.")
        case "matmul" if len(x) == 5 and x[1] != 1:
            yield Verdict("blocked", "a matmul of five axes needs its second to be 1")
        case "reduce_argmax" | "reduce_argmin":
            (axis, *_) = site.integers("axis") or [-1]
            if -len(x) <= axis < len(x) and (x[axis] or 0) > 2048:
                yield Verdict("blocked", f"{site.kind} searches at most 2,048 elements")
        case "pad":
            if len(x) >= 3 and any(site.integers("pad")[-6:-4]):
                yield Verdict("blocked", "it pads the channel axis", "Use a concat.")
            if chip == "M1" and site.setting("mode") in (["reflect"], ["symmetric"]):
                yield Verdict("blocked", "reflected padding needs M2 or later")
        case "avg_pool" | "max_pool" | "l2_pool" if max([0, *site.integers("kernel_sizes")]) > 13:
            yield Verdict("uncertain", "sources disagree on pooling windows over 13")
        case "conv" | "conv_transpose" if weight := site.argument("weight"):
            if max([1, *site.integers("dilations")]) > 1:
                yield Verdict("uncertain", "sources disagree on dilated convolutions")
            limits = LARGEST_KERNEL if chip == "M1" else (16, 32)
            for size, limit in zip(reversed(shapes[weight.name][2:]), limits, strict=False):
                if size and size > limit:
                    reason = (
                        f"its kernel of {size} is over {limit}; Core ML may or may not split it"
                    )
                    remedy = f"{FIX} splits it." if weight.literal else "Sum several narrower ones."
                    yield Verdict("uncertain", reason, remedy, size)


def _share(ops: Mapping[Site, dict[str, Verdict]], chip: str, flops: Mapping[Origin, int]) -> Share:
    counts: Counter[Status] = Counter(verdicts[chip].status for verdicts in ops.values())
    worst: dict[Origin, Status] = {}  # a layer that became several ops is counted once
    # For each op: whether it is blocked, and the most hand-overs on any path that leads to it.
    paths: dict[Operation | None, tuple[bool, int]] = {}
    for site, verdicts in ops.items():
        status = verdicts[chip].status
        worst[site.origin] = max(status, worst.get(site.origin, status), key=STATUSES.index)
        blocked = status == "blocked"
        before = (paths[x.producer] for x in site.operands if x.producer in paths)
        passes = max((count + (side != blocked) for side, count in before), default=0)
        paths[site.operation] = blocked, passes
    work: Counter[Status] = Counter()
    for source, status in worst.items():
        work[status] += flops.get(source, 0)
    return Share(
        {status: counts[status] for status in STATUSES},
        {status: work[status] / work.total() for status in STATUSES} if work.total() else None,
        max((count for _, count in paths.values()), default=0),
    )


def _tensors(site: Site) -> list[Tensor]:
    return [*site.operands, *site.results]
