"""Scales large values down by a power of two, up to the ops that make them small again.

A transformer's residual stream is the usual case: all that enters it is scaled, and its norms
absorb the factor. A power of two changes no digit, and no weight is touched.

A tensor is *hot* if it lacks headroom. Each op beside one is done again on scaled operands. A
result that is not hot gets its true value back, under its old name.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from offchip.formats.coreml.checks.sites import Site, Tensor
from offchip.formats.coreml.mil_builder import Var
from offchip.formats.coreml.passes.narrowing import MOVES
from offchip.formats.coreml.passes.retyping import FLOATS
from offchip.formats.coreml.repairs.editor import Editor
from offchip.formats.coreml.repairs.ranges import SAFE, Ranges
from offchip.formats.coreml.repairs.roots import NORMS, Root, guarded_norm, safe_root

_MOST_HALVINGS = 12  # after more, small values in the same tensor would be lost
_MOST_AT_ONCE = 14  # fp16 holds 2 to this power, and to its negative

# f(a * x, a * y) = a * f(x, y), for any a > 0 and these arguments.
_SCALED_ROLES = ("x", "y", "a", "b", "values", "constant_val", "bias", "update", "data", "updates")
_PROPORTIONAL = MOVES - {"fill", "fill_like"} | {"add", "sub", "maximum", "minimum", "abs"}
_PROPORTIONAL |= {"relu", "leaky_relu", "prelu", "cumsum", "avg_pool", "max_pool", "l2_pool"}
_PROPORTIONAL |= {"reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_l1_norm"}
_PROPORTIONAL |= {"reduce_l2_norm", "upsample_nearest_neighbor", "upsample_bilinear"}
_PROPORTIONAL |= {"linear", "conv", "conv_transpose", "pixel_shuffle", "resize_bilinear"}
_PRODUCTS = {"mul": 1, "matmul": 1, "real_div": -1}  # the power of the second operand
# f(a * x) = f(x), but for an epsilon.
_INVARIANT = NORMS | {"shape", "sign", "reduce_argmax", "reduce_argmin", "argsort"}


class _Scaled(NamedTuple):
    """`var` is the true value, halved this many times."""

    var: Var
    halvings: int


def rescale(editor: Editor, ranges: Ranges, roots: list[Root]) -> None:
    _Rescaler(editor, ranges, roots).run()


class _Rescaler:
    def __init__(self, editor: Editor, ranges: Ranges, roots: list[Root]) -> None:
        self._editor, self._ranges = editor, ranges
        self._roots = {root.expression.site: root for root in roots}
        self._in_roots = {site for root in roots for site in root.expression.ops[1:]}
        self._outermost = set(editor.source.function.body.operations)
        self._wanted: dict[str, int] = {}  # the halvings of each hot tensor
        self._scaled: dict[str, _Scaled] = {}

    def run(self) -> None:
        for group in self._hot_groups():
            halvings = math.ceil(math.log2(max(map(self._ranges.peak, group)) / SAFE))
            if halvings <= _MOST_HALVINGS and all(map(self._can_scale, group)):
                self._wanted |= {x.name: halvings for x in group}
        for site in self._editor.sites:
            tensors = (*self._operands(site), *site.results)
            if site not in self._in_roots and any(x.name in self._wanted for x in tensors):
                self._replace(site)

    def _operands(self, site: Site) -> list[Tensor]:
        return [self._roots[site].expression.x] if site in self._roots else site.operands

    def _hot_groups(self) -> Iterator[list[Tensor]]:
        """Hot tensors that meet at an op share one factor."""
        groups: dict[str, dict[str, Tensor]] = {}
        for site in self._editor.sites:
            if site not in self._in_roots:
                tensors = (*self._operands(site), *site.results)
                hot = {x.name: x for x in tensors if self._ranges.lacks_headroom(x)}
                for name in list(hot):
                    hot |= groups.get(name, {})
                groups |= dict.fromkeys(hot, hot)
        for group in {id(group): group for group in groups.values()}.values():
            yield list(group.values())

    def _can_scale(self, x: Tensor) -> bool:
        producer = self._editor.producer(x)
        if producer is None or self._editor.is_returned(x):
            return False
        can_give = producer in self._roots or producer.kind in _PROPORTIONAL | _PRODUCTS.keys()
        can_give = can_give and self._is_plain(producer)
        return can_give and all(self._can_take(site, x) for site in self._editor.readers(x))

    def _can_take(self, site: Site, x: Tensor) -> bool:
        if site in self._in_roots:
            return True
        roles = [role for role, group in site.arguments.items() if any(y is x for y in group)]
        is_known = site.kind in _PROPORTIONAL | _PRODUCTS.keys() | _INVARIANT
        return is_known and self._is_plain(site) and set(roles) <= set(_SCALED_ROLES)

    def _is_plain(self, site: Site) -> bool:
        if site.kind == "cast":
            return {site.arguments["x"][0].dtype, site.results[0].dtype} <= set(FLOATS)
        return site.operation in self._outermost and site.setting("mode") not in (["mul"], ["div"])

    def _replace(self, site: Site) -> None:
        wanted = max(self._wanted.get(y.name, 0) for y in site.results)
        with self._editor.replacing(site) as results:
            made, halvings = self._made(site, wanted)
            for y, var in zip(site.results, made, strict=True):
                if halvings:
                    self._scaled[y.name] = _Scaled(var, halvings)
                results.append(self._halved(var, -halvings))
        if wanted:
            message = (
                f"Values that come near fp16's limit are carried at 1/{2**wanted} of their size."
            )
            self._editor.tell("rescaling", message, [site])

    def _made(self, site: Site, wanted: int) -> tuple[list[Var], int]:
        """The op's results, and how often they are halved. That is `wanted`, or else more."""
        editor = self._editor
        if root := self._roots.get(site):
            halvings = max(wanted, self._halvings(root.expression.x))
            y = safe_root(editor, root, self._at(site, root.expression.x, halvings), 2**-halvings)
            return [y], -halvings if root.is_inverse else halvings
        if site.kind in _PRODUCTS:
            return self._product(site, wanted)
        if site.kind in _INVARIANT:
            return self._absorbed(site), 0
        scaled = {
            role: group
            for role, group in site.arguments.items()
            if role in _SCALED_ROLES and group[0].dtype in FLOATS
        }
        halvings = max([wanted, *(self._halvings(x) for group in scaled.values() for x in group)])
        operands = {role: [self._at(site, x, halvings) for x in xs] for role, xs in scaled.items()}
        return editor.again(site, operands), halvings

    def _product(self, site: Site, wanted: int) -> tuple[list[Var], int]:
        (x,), (y,), power = site.arguments["x"], site.arguments["y"], _PRODUCTS[site.kind]
        of_x, of_y = self._halvings(x), self._halvings(y)
        if wanted and (more := wanted - of_x - power * of_y) > 0:
            is_y_better = not y.is_constant and (
                x.is_constant or self._ranges.peak(y) > self._ranges.peak(x)
            )
            of_x, of_y = (of_x, of_y + more) if power == 1 and is_y_better else (of_x + more, of_y)
        operands = {"x": self._at(site, x, of_x), "y": self._at(site, y, of_y)}
        return self._editor.again(site, operands), of_x + power * of_y

    def _absorbed(self, site: Site) -> list[Var]:
        x, halvings = self._scaled[site.arguments["x"][0].name]
        if site.kind in NORMS:
            return guarded_norm(self._editor, site, x, 2**-halvings)
        return self._editor.again(site, {"x": x})

    def _halvings(self, x: Tensor) -> int:
        return self._scaled[x.name].halvings if x.name in self._scaled else 0

    def _at(self, site: Site, x: Tensor, halvings: int) -> Var:
        """An operand of the op, halved that many times."""
        editor = self._editor
        if x.name in self._scaled:
            return self._halved(self._scaled[x.name].var, halvings - self._halvings(x))
        if halvings and x.is_constant:
            value = editor.expressions.value(site, x)
            values = value.weight.numpy() if value and value.weight else editor.values(x)
            assert values is not None
            return editor.mb.const(values.astype("f") * 2.0**-halvings, x.dtype)
        return self._halved(editor.var(x), halvings)

    def _halved(self, x: Var, times: int) -> Var:
        while times:
            step = max(-_MOST_AT_ONCE, min(times, _MOST_AT_ONCE))
            x, times = x * 2.0**-step, times - step
        return x
