"""The parts of the page. One that the report has nothing for is left out."""

import math
from collections.abc import Iterator, Sequence

from offchip.base.origin import Origin
from offchip.checks.closeness import show_snr
from offchip.checks.divergence import Pair
from offchip.checks.eligibility import CHIPS, STATUSES, Verdict
from offchip.checks.findings import Finding, figure, grouped, in_samples
from offchip.checks.measures import show_score
from offchip.checks.overflow import LARGEST
from offchip.checks.page import charts
from offchip.checks.page.charts import Bar
from offchip.checks.page.markup import Markup, joined, row, table, tag
from offchip.checks.page.neighbourhood import Box, neighbourhood
from offchip.checks.report import Report

_LONGEST_NAME, _COSTLIEST, _MOST_REPEATS, _MOST_GRAPHS = 80, 15, 200, 50
_ERROR_TICKS: dict[float, str] = {-db: f"{db} dB" for db in range(100, -1, -20)}
_STYLES = {"eligible": "plain", "uncertain": "warning", "blocked": "error"}


class Sections:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._pairs = {pair.actual.origin: pair for pair in report.ops}
        self._verdicts = dict(report.neural_engine.ops if report.neural_engine else ())
        ops = dict.fromkeys([*self._pairs, *self._verdicts])
        self._numbers = {op: number for number, op in enumerate(ops, 1)}

    def all(self) -> Iterator[Markup]:
        yield from self._findings()
        yield from self._outputs()
        yield from self._suggestion()
        yield from self._stream()
        yield from self._along_the_graph()
        yield from self._costs()
        yield from self._neural_engine()
        yield from self._buffers()
        yield from self._every_op()

    def _findings(self) -> Iterator[Markup]:
        if self._report.findings or not self._report.outputs:
            yield from _heading("Findings", None if self._report.findings else "There are none.")
        for number, (first, *others) in enumerate(grouped(self._report.findings)):
            repeats = [tag("li", self._place(f), ": ", f.message) for f in others[:_MOST_REPEATS]]
            rest = len(others) - len(repeats)
            listing = tag("ul", *repeats, tag("li", f"and {rest:,} more") if rest else None)
            yield tag(
                "article",
                tag("p", tag("b", f"{first.severity} {first.code}"), " ", self._place(first)),
                tag("p", first.message),
                (samples := in_samples(first, self._report.samples)) and tag("p", samples),
                first.remedy and tag("p", first.remedy, class_="faint"),
                self._graph_around(first) if number < _MOST_GRAPHS else None,
                tag("details", tag("summary", f"{len(others):,} more like it"), listing)
                if others
                else None,
                class_=first.severity,
            )

    def _graph_around(self, finding: Finding) -> Markup | None:
        """That of a note is folded away."""
        op, wiring = finding.op, self._report.wiring
        if not (op and wiring and op in wiring.results) or finding.function:
            return None
        drawing = neighbourhood(op, wiring, lambda each: self._box(each, finding))
        unfolded = None if finding.severity == "note" else ""
        return tag("details", tag("summary", "The graph around it"), drawing, open=unfolded)

    def _box(self, op: Origin, finding: Finding) -> Box:
        """The figures are left out if they are from a sample that does not show the finding."""
        style, figures = "plain", ""
        is_traced = not finding.samples or self._report.traced_sample in finding.samples
        if is_traced and (pair := self._pairs.get(op)):
            peak = max(pair.actual.reading.peak, pair.expected.reading.peak)
            figures = f"up to {figure(peak)}; {show_snr(pair.snr_db)}"
            style = "error" if self._is_wrong(pair.snr_db) else style
        return Box(figures, finding.severity if op == finding.op else style, self._anchor(op))

    def _outputs(self) -> Iterator[Markup]:
        if not self._report.outputs:
            return
        about = f"Tolerance: {self._report.tolerance}."
        for name, own in self._report.own_tolerances.items():
            about += f" For {name!r}: {own}."
        if sample := self._report.traced_sample:
            about += f" The figures on this page are from the worst sample, {sample!r}."
        yield from _heading("Outputs", about)
        rows = (
            row(
                _short(y.name),
                y.snr,
                *("" if error is None else figure(error) for error in (y.max_error, y.mean_error)),
                y.fault or "within tolerance",
                ", ".join(f"{key} {show_score(key, x.value)}" for key, x in y.measures.items()),
                class_=y.fault and "error",
            )
            for y in self._report.outputs
        )
        yield table(["output", "SNR", "largest error", "mean error", "", ""], rows, [2, 3, 4])
        if unmatched := self._report.first_unmatched:
            yield tag("p", str(unmatched))
        if first := self._report.first_divergence:
            yield tag("p", "The first op that diverges is ", self._link(first.actual.origin), ".")

    def _suggestion(self) -> Iterator[Markup]:
        if (fix := self._report.suggestion) and fix.ops and fix.code:
            yield from _heading(
                "A fix", f"Keep {len(fix.ops):,} of the {fix.of_ops:,} ops in float32."
            )
            yield tag("ul", *(tag("li", self._link(op)) for op in fix.ops))
            yield tag("pre", *(joined([line, Markup("\n")]) for line in fix.code.splitlines()))

    def _stream(self) -> Iterator[Markup]:
        if (drift := self._report.drift) and drift.snr_db:
            about = f"The worst output or state. Step {drift.worst_step + 1:,} is the one traced."
            yield from _heading("Error along the stream", about)
            steps = enumerate(drift.snr_db, 1)
            bars = [self._error_bar(snr, f"step {step:,}", None) for step, snr in steps]
            yield charts.bars(bars, _ERROR_TICKS, self._error_limit(), "step")

    def _along_the_graph(self) -> Iterator[Markup]:
        if not (pairs := self._report.ops):
            return
        about = "Each op's signal-to-noise ratio between the two runs. Taller is worse."
        yield from _heading("Error along the graph", f"{about} Point at a column for its op.")
        errors = [
            self._error_bar(p.snr_db, _named(p.actual.origin), p.actual.origin) for p in pairs
        ]
        yield charts.bars(errors, _ERROR_TICKS, self._error_limit(), "op")

        about = "Each op's largest finite magnitude in either run. Red has a NaN or an infinity."
        yield from _heading("Value range along the graph", about)
        ranges = list(map(self._range_bar, pairs))
        top = min(max(math.ceil(max(bar.height for bar in ranges)), 5), 12)
        has_fp16 = any(pair.actual.dtype == "fp16" for pair in pairs)
        limit = (math.log10(LARGEST["fp16"]), "fp16 ends at 65,504") if has_fp16 else None
        yield charts.bars(ranges, charts.decades(-4, top), limit, "op")

    def _costs(self) -> Iterator[Markup]:
        flops, total = self._report.flops, sum(self._report.flops.values())
        if not total:
            return
        about = f"Of {charts.in_units(total, 'FLOP')} in sums of products, at the default shapes."
        yield from _heading("Costliest ops", about)
        top = sorted(flops, key=lambda op: -flops[op])[:_COSTLIEST]
        rows = (
            row(
                self._link(op),
                charts.in_units(flops[op], "FLOP"),
                f"{flops[op] / total:.1%}",
                tag("div", class_="meter", style=f"width: {12 * flops[op] / flops[top[0]]:.2f}em"),
            )
            for op in top
        )
        yield table(["op", "work", "share", ""], rows, [2, 3])

    def _neural_engine(self) -> Iterator[Markup]:
        if not (found := self._report.neural_engine):
            return
        about = "From public reports. Core ML may still place an eligible op elsewhere."
        yield from _heading("Neural Engine eligibility", about)
        yield tag("p", *(tag("b", f"\N{BLACK SQUARE} {s} ", class_=_STYLES[s]) for s in STATUSES))
        yield charts.strips(
            {
                chip: [self._chip_bar(op, v[chip]) for op, v in self._verdicts.items()]
                for chip in CHIPS
            }
        )
        rows = (
            row(
                chip,
                *(f"{count:,}" for count in share.ops.values()),
                *(f"{share.flops[s]:.1%}" if share.flops else "" for s in ("eligible", "blocked")),
                f"{share.hand_overs:,}",
            )
            for chip, share in found.chips.items()
        )
        headings = ["chip", *STATUSES, "FLOPs eligible", "FLOPs blocked", "hand-overs"]
        yield table(headings, rows, range(2, 8))

    def _buffers(self) -> Iterator[Markup]:
        for buffers in self._report.buffers:
            sizes = ", ".join(f"{k} = {v}" for k, v in buffers.row.items())
            yield from _heading(
                f"Buffer map of {_short(buffers.partition)}",
                "Each box is a scratch tensor: its offset and size, over the ops of its life. "
                f"The arena takes {charts.in_units(buffers.arena_bytes, 'B')}"
                f"{sizes and f' at {sizes}'}. "
                f"At most {charts.in_units(buffers.peak_live_bytes, 'B')} are live at once; "
                f"without reuse they take {charts.in_units(buffers.bytes_without_reuse, 'B')}.",
            )
            yield charts.buffer_map(buffers)

    def _every_op(self) -> Iterator[Markup]:
        if not self._numbers:
            return
        columns = ["", "op", "least", "greatest", "not finite", "SNR", "work", "Neural Engine"]
        shown = [
            True,
            True,
            *[bool(self._pairs)] * 4,
            bool(self._report.flops),
            bool(self._verdicts),
        ]
        rows = []
        for op, number in self._numbers.items():
            cells = f"{number:,}", _named(op), *self._figures(op), *self._cost_and_verdict(op)
            faulty = op in self._pairs and self._is_wrong(self._pairs[op].snr_db)
            kept = (cell for cell, wanted in zip(cells, shown, strict=True) if wanted)
            rows.append(row(*kept, id=f"op{number}", class_="error" if faulty else None))
        headings = [column for column, wanted in zip(columns, shown, strict=True) if wanted]
        numbers = [i for i, name in enumerate(headings, 1) if name not in ("op", "Neural Engine")]
        yield from _heading("Every op", None)
        yield tag(
            "details", tag("summary", f"Show all {len(rows):,}"), table(headings, rows, numbers)
        )

    def _figures(self, op: Origin) -> Sequence[str]:
        if (pair := self._pairs.get(op)) is None:
            return [""] * 4
        reading = pair.actual.reading
        strange = f"{reading.non_finite:,}" if reading.non_finite else ""
        return figure(reading.low), figure(reading.high), strange, show_snr(pair.snr_db)

    def _cost_and_verdict(self, op: Origin) -> tuple[str, str]:
        flops, verdicts = self._report.flops.get(op), self._verdicts.get(op, {})
        chips: dict[str, list[str]] = {}
        for chip, verdict in verdicts.items():
            chips.setdefault(verdict.status, []).append(chip)
        described = [
            status + f" on {', '.join(on)}" * (len(chips) > 1) for status, on in chips.items()
        ]
        return charts.in_units(flops, "FLOP") if flops else "", "; ".join(described)

    def _error_bar(self, snr: float, name: str, op: Origin | None) -> Bar:
        style = "error" if self._is_wrong(snr) else "plain"
        return Bar(-snr, style, f"{name}: {show_snr(snr)}", op and self._anchor(op))

    def _range_bar(self, pair: Pair) -> Bar:
        op, readings = pair.actual.origin, (pair.actual.reading, pair.expected.reading)
        peak, strange = max(r.peak for r in readings), max(r.non_finite for r in readings)
        label = f"{_named(op)}: {figure(peak)}" + f", {strange:,} not finite" * bool(strange)
        height = math.log10(peak) if peak else 5 if strange else -40
        return Bar(height, "error" if strange else "plain", label, self._anchor(op))

    def _chip_bar(self, op: Origin, verdict: Verdict) -> Bar:
        label = f"{_named(op)}: {verdict.status}{verdict.reason and f', as {verdict.reason}'}"
        return Bar(STATUSES.index(verdict.status), _STYLES[verdict.status], label, self._anchor(op))

    def _error_limit(self) -> tuple[float, str] | None:
        least = self._report.tolerance.snr_db if self._report.tolerance else None
        return None if least is None else (-least, f"tolerance: {least:g} dB")

    def _is_wrong(self, snr: float) -> bool:
        limit = self._error_limit()
        return snr < (-limit[0] if limit else 0)

    def _place(self, finding: Finding) -> Markup:
        return self._link(finding.op) if finding.op else tag("code", finding.where)

    def _link(self, op: Origin) -> Markup:
        return tag("a", _named(op), href=self._anchor(op))

    def _anchor(self, op: Origin) -> str | None:
        return f"#op{self._numbers[op]}" if op in self._numbers else None


def _heading(title: str, about: str | None) -> Iterator[Markup]:
    yield tag("h2", title)
    if about:
        yield tag("p", about, class_="faint")


def _named(op: Origin) -> str:
    return str(op._replace(kind=_short(op.kind), name=_short(op.name)))


def _short(name: str) -> str:
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}...{name[-half:]}"
