"""Writes a schedule as text, for people. docs/fused-engine.md has an example."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from offchip.engines.fused.schedule.memory import Arena
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import Buffer, Expr, Storage, Tensor, View
from offchip.engines.fused.targets.target import Target
from offchip.errors import printable
from offchip.graph.sizes import Atom, Formula, Size


def schedule_listing(
    target: Target, steps: Sequence[Step], kernels: Sequence[str], arena: Arena
) -> str:
    writer = _Writer(arena)
    lines = [f"{len(steps)} steps and {len(set(kernels))} kernels, for {target.name}"]
    for number, (step, kernel) in enumerate(zip(steps, kernels, strict=True)):
        lines += ["", f"step {number}: {kernel}, from {printable(str(step.origin))}"]
        lines += [f"  {line}" for line in writer.step(step)]
    if writer.definitions:
        lines += ["", "where", *(f"  {line}" for line in writer.definitions)]
    return "\n".join(lines) + "\n"


class _Writer:
    """A step's axes are i0, i1 and so on, and those of its window w0, w1."""

    def __init__(self, arena: Arena) -> None:
        self.definitions: list[str] = []  # of the sizes that have names
        self._slots = arena.slots
        self._constants: dict[Buffer, int] = {}
        self._atoms: dict[Atom, str] = {}

    def step(self, step: Step) -> list[str]:
        lines = step.primitive.describe(self._operand) if step.primitive else []
        if not step.stores:
            return lines
        header = f"for each of {self._shape(step.shape)}"
        if step.window:
            header += f", with a window of {self._shape(step.window)}"
        lines.append(f"{header}:")
        uses = Counter(arg for node in step.nodes for arg in node.args)
        texts: dict[Expr, str] = {}
        for number, node in enumerate(step.nodes):
            texts[node] = self._expression(node, [texts[arg] for arg in node.args])
            if node.op is Op.STORE:
                lines.append(f"  {texts[node]}")
            elif node.args and uses[node] > 1:
                lines.append(f"  v{number} = {texts[node]}")
                texts[node] = f"v{number}"
        return lines

    def _expression(self, node: Expr, args: list[str]) -> str:
        match node.op:
            case Op.NUMBER:
                return f"{node.detail:g}" if isinstance(node.detail, float) else str(node.detail)
            case Op.SIZE:
                return self._size(node.detail)
            case Op.PRIMITIVE:
                return "result"
            case Op.LOAD if node.view:
                return self._element(node.view, args)
            case Op.STORE if node.view:
                return f"{self._element(node.view, args[1:])} = {args[0]}"
            case Op.CAST:
                return f"{node.dtype.name}({args[0]})"
            case Op.REDUCE_ROW | Op.REDUCE_WINDOW:
                return f"{node.op.name.lower()}({node.detail.name.lower()}, {args[0]})"
        return f"{node.op.name.lower()}({', '.join([*args, *map(str, node.detail)])})"

    def _element(self, view: View, indices: list[str]) -> str:
        factors = [(stride, f"i{axis}") for axis, stride in enumerate(view.strides)]
        factors += [(stride, f"w{axis}") for axis, stride in enumerate(view.window)]
        factors += [(stride, i) for (_, stride), i in zip(view.indexed, indices, strict=True)]
        terms = [self._times(stride, name) for stride, name in factors if stride != 0]
        if view.offset != 0 or not terms:
            terms.append(self._size(view.offset))
        place = " + ".join(terms)
        return f"{self._buffer(view.buffer)}[{place}]" if view.buffer else f"({place})"

    def _operand(self, x: Any) -> str:
        """A Size, a Step, or a Tensor as the buffers that it comes from, and its shape."""
        if isinstance(x, Step):
            return "\n".join(self.step(x))
        if not isinstance(x, Tensor):
            return self._size(x)
        buffers = dict.fromkeys(self._buffer(view.buffer) for view in x.views if view.buffer)
        source = ", ".join(buffers) if x.view else f"from({', '.join(buffers)})"
        return f"{source} {self._shape(x.shape)}"

    def _buffer(self, buffer: Buffer) -> str:
        if buffer.storage is Storage.ARENA and buffer not in self._slots:
            return "scratch"
        if buffer.storage is Storage.ARENA:
            return f"slot{self._slots[buffer]}"
        if buffer.storage is Storage.CONSTANT:
            return f"constant{self._constants.setdefault(buffer, len(self._constants))}"
        return f"{buffer.storage.value}{buffer.position}"

    def _shape(self, shape: Sequence[Size]) -> str:
        return f"[{', '.join(map(self._size, shape))}]"

    def _times(self, factor: Size, name: str) -> str:
        if factor == 1:
            return name
        text = self._size(factor)
        return f"({text})*{name}" if " " in text else f"{text}*{name}"

    def _size(self, size: Size) -> str:
        if isinstance(size, int):
            return str(size)
        terms = []
        for coefficient, atoms in size.products():
            names = "*".join(sorted(map(self._atom, atoms)))
            terms.append(self._times(coefficient, names) if atoms else str(coefficient))
        return " + ".join(sorted(terms, reverse=True))

    def _atom(self, atom: Atom) -> str:
        """Each gets a name, since written out in full they can nest without bound."""
        if atom not in self._atoms:
            if atom.formula is Formula.AXIS:
                meaning = f"input{atom.a}.shape[{atom.b}]"
            elif atom.formula is Formula.ELEMENT:
                meaning = f"input{atom.a}[{atom.b}]"
            else:
                meaning = f"{atom.formula}({self._size(atom.a)}, {self._size(atom.b)})"
            self._atoms[atom] = f"s{len(self._atoms)}"
            self.definitions.append(f"{self._atoms[atom]} = {meaning}")
        return self._atoms[atom]
