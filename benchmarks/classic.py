"""How long boosted trees take on one row, and on a table, and how much memory the table needs.

    python benchmarks/classic.py

It needs a third party's XGBoost model in ../shared.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import offchip
from offchip.spec import Array

FOLDER = Path(__file__).resolve().parents[2] / "shared/corpus/legacy/xgboost-missing"
MODEL = FOLDER / "model.mlmodel"
TABLE_SIZES = (10_000, 100_000)
# A process of its own, so that the peak is that of one table.
COMMAND = """
import sys
from offchip.cli import main
from offchip.jobs.benchmark import peak_memory
status = main(sys.argv[1:])
print(peak_memory())
sys.exit(status)
"""


def one_row(model: offchip.Model, rows: Array) -> None:
    seconds = []
    for row in rows.tolist() * 10:
        inputs = dict(zip(model.inputs, row, strict=True))
        started = time.perf_counter()
        model.predict(inputs)
        seconds.append(time.perf_counter() - started)
    print(f"one row: {statistics.median(seconds) * 1e3:.3f} ms, the median of {len(seconds):,}")


def table(names: list[str], rows: Array, targets: Array, count: int) -> str:
    """From CSV to CSV, with the start of Python. The results must be XGBoost's."""
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder, "rows.csv"), Path(folder, "results.csv")
        repeated = np.resize(rows, (count, len(names)))
        np.savetxt(given, repeated, "%s", delimiter=",", header=",".join(names), comments="")
        command = [sys.executable, "-c", COMMAND, "run", MODEL, "-i", given, "-o", results]
        started = time.perf_counter()
        done = subprocess.run(list(map(str, command)), capture_output=True, check=True)
        seconds = time.perf_counter() - started
        found = np.loadtxt(results, skiprows=1)
    np.testing.assert_allclose(found, np.resize(targets, count), rtol=1e-6, atol=1e-6)
    each, peak = seconds / count * 1e3, int(done.stdout.split()[-1]) / 1e6
    return f"{count:,} rows: {seconds:.1f} s, {each:.3f} ms a row, {peak:.0f} MB"


def main() -> None:
    model, twin = offchip.load(MODEL), np.load(FOLDER / "expected.npz")
    rows, targets = twin["rows"].astype(np.float64), twin["target"]
    one_row(model, rows)
    table(list(model.inputs), rows, targets, 1000)  # which fills the cache
    for count in TABLE_SIZES:
        print(table(list(model.inputs), rows, targets, count), flush=True)


if __name__ == "__main__":
    main()
