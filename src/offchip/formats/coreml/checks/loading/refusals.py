"""What coremltools writes without complaint, but is reported to fail on a device."""

from collections.abc import Iterator, Mapping

from offchip.errors import brief
from offchip.formats.coreml.checks.loading.rules import XCODE, Breach, report
from offchip.formats.coreml.checks.sites import Site, Tensor
from offchip.formats.coreml.mil.program import Operation
from offchip.spec import Shape

_ONNXSIM = "in onnxsim's exporter for Core ML"


def breaches(site: Site) -> Iterator[Breach]:
    match site.kind:
        case "linear" if (x := site.argument("x")) and x.dtype == "int32":
            yield Breach(
                report("executorch issue 11691"),
                "A linear of int32 fails to load.",
                "Use a matmul, or multiply in a float type.",
            )
        case "pad" if site.setting("mode") in (["reflect"], ["replicate"]):
            if any(site.integers("pad")[:-4]):
                yield Breach(
                    report("coremltools pull 2701", "error"),
                    "Only constant padding may reach beyond the last two axes.",
                    "Pad each other axis by itself, transposed to the end.",
                )
        case "matmul" if _multiplies_a_vector(site):
            yield Breach(
                report("coremltools issue 2263"),
                "A matmul with a vector gets a wrong shape, and crashes.",
                "Give the vector a second axis of size one, and squeeze the result.",
            )
        case "concat" if any(0 in (x.shape or ()) for x in site.operands):
            yield Breach(
                report(_ONNXSIM),
                "A concat with an empty tensor can get a wrong shape, and fail to load.",
                "Leave the empty tensor out.",
            )
        case "select" if _broadcasts_flexibly(site):
            # Most masked models with flexible shapes have one, and they ship.
            yield Breach(
                report(_ONNXSIM, "note"),
                "A select that broadcasts to a flexible shape has failed to load where the Neural"
                " Engine was allowed.",
                "If this one does, give its three operands one shape, or fix the shapes.",
            )
        case "conv_quantized":
            yield Breach(XCODE.in_doubt, "Xcode 27 does not know this op.", "Use a conv.")
        case "custom_layer":
            yield Breach(
                report("coremltools issue 1416"),
                "An ML Program with a custom layer fails to load.",
                "Write the layer in MIL's own ops.",
            )


def state_aliases(
    write: Site, program: Mapping[Operation, Site], outputs: tuple[str, ...]
) -> Iterator[Breach]:
    """Whether a `write_state` writes a tensor that the function also returns."""
    x = write.argument("data")
    while x and x.name not in outputs:
        made_by = program.get(x.producer) if x.producer else None
        x = _written_by(made_by) if made_by else None
    if x:
        yield Breach(
            report("coremltools pull 2713"),
            f"What it writes is also the output {brief(x.name)}. That crashes as the model loads.",
            "Return a tensor that is not on the way to the state.",
        )


def _written_by(site: Site) -> Tensor | None:
    """The operand that an op passes on to a state with its values unchanged."""
    roles = {"cast": "x", "identity": "x", "slice_update": "update"}
    return site.argument(roles[site.kind]) if site.kind in roles else None


def _multiplies_a_vector(site: Site) -> bool:
    """Apple's own tests multiply a vector by one matrix, so that case is left out."""
    x, y = (len(_shape(site, name) or ()) for name in ("x", "y"))
    return y == 1 or (x == 1 and y > 2)


def _broadcasts_flexibly(site: Site) -> bool:
    shapes = {_shape(site, name) for name in ("cond", "a", "b")}
    return len(shapes) > 1 and any(None in (shape or ()) for shape in shapes)


def _shape(site: Site, name: str) -> Shape | None:
    x = site.argument(name)
    return x.shape if x else None
