"""The types that keep an op off the Neural Engine, with advice that fits where the op stands."""

from collections.abc import Iterator, Sequence

from offchip.checks.eligibility import Verdict
from offchip.formats.coreml.checks.sites import Site, is_constant
from offchip.formats.coreml.mil.program import Operation
from offchip.spec import Interface

FIX = "`offchip fix --for neural-engine`"
_WIDE = {"fp32", "fp64"}
_GIVE_INDICES = {"argsort", "reduce_argmax", "reduce_argmin", "topk"}


class TypeRules:
    def __init__(self, program: Sequence[Site], interface: Interface) -> None:
        self._interface = interface
        computing = [s for s in program if s.kind != "cast" and not is_constant(s.operation)]
        self._has_fp16 = any(y.dtype == "fp16" for site in computing for y in site.results)
        self._preparing = _preparing_images(program, interface) if self._has_fp16 else set()

    def verdicts(self, site: Site) -> Iterator[Verdict]:
        """A constant, such as an axis or an epsilon, is a setting: its type does not count."""
        if site.operation.origin:  # a legacy layer, for which Core ML chooses the types itself
            return
        operands = {x.dtype for x in site.operands if not x.is_constant}
        results = {y.dtype for y in site.results}
        if (operands | results) & _WIDE:
            yield self._float32(site)
        elif "int32" in operands or ("int32" in results and site.kind not in _GIVE_INDICES):
            is_lookup = site.kind.startswith(("cast", "gather"))  # which only uses its integers
            remedy = None if is_lookup else "Work integers out before the call."
            yield Verdict("blocked", "it takes or gives int32", remedy)
        elif (operands | results) & {"int16", "uint16", "int32"}:
            yield Verdict("uncertain", "no source says whether its integers are taken")

    def _float32(self, site: Site) -> Verdict:
        if site.operation in self._preparing:
            return Verdict("blocked", "an image is given, scaled and shifted in float32")
        if site.kind == "cast":
            remedy = "Convert with dtype=np.float16 for the inputs and outputs."
            is_at_edge = self._has_a_wide_feature(site)
            return Verdict("blocked", "it casts to or from float32", remedy if is_at_edge else None)
        if self._has_fp16:
            remedy = f"Unless it needs float32, {FIX} makes it fp16, like the ops around it."
        else:
            remedy = (
                f"Unless it needs float32, run {FIX}, or convert with"
                " compute_precision=ct.precision.FLOAT16."
            )
        return Verdict("blocked", "it takes or gives float32", remedy)

    def _has_a_wide_feature(self, site: Site) -> bool:
        given = [x for x in site.operands if x.producer is None and x.dtype in _WIDE]
        made = [y for y in site.results if y.dtype in _WIDE]
        specs = [self._interface.inputs.get(x.name) for x in given]
        specs += [self._interface.outputs.get(y.name) for y in made]
        return any(spec and spec.kind == "tensor" and not spec.image for spec in specs)


def _preparing_images(program: Sequence[Site], interface: Interface) -> set[Operation]:
    """The ops that coremltools puts between an image and the model proper, up to the first cast."""
    images = {name for name, spec in interface.inputs.items() if spec.image}
    found: set[Operation] = set()
    for site in program:
        x = site.argument("x")
        if not x or site.kind not in ("add", "cast", "mul", "transpose"):
            continue
        is_image = x.producer is None and x.name in images
        if is_image or (x.producer in found and x.dtype in _WIDE):
            found.add(site.operation)
    return found
