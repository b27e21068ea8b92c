"""Runs a Core ML model with each choice of compute units, and saves its outputs. For a Mac.

    pip install coremltools          # and pillow, if the model has images
    python record.py PATH/TO/MODEL

Then send this whole folder back. The script reads `plan.json`, `inputs/` and the model. It writes
only to this folder: the outputs, and in `about.json` the Mac's chip and system, and any errors.
"""

from __future__ import annotations

import json
import platform
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np

HERE = Path(__file__).resolve().parent
UNITS = "CPU_ONLY", "CPU_AND_GPU", "CPU_AND_NE", "ALL"


def load(path: Path, units: str, function: str | None) -> Any:
    kind = ct.models.CompiledMLModel if path.suffix == ".mlmodelc" else ct.models.MLModel
    options = {"function_name": function} if function else {}
    return kind(str(path), compute_units=ct.ComputeUnit[units], **options)


def as_input(array: Any, form: str) -> Any:
    if form == "image":
        from PIL import Image

        return Image.fromarray(array)
    return array if form == "array" else array.tolist()


def as_arrays(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {name: list(value.values()), f"{name}_labels": list(value)}
    return {name: value.convert("RGB") if getattr(value, "mode", "") == "RGBA" else value}


def record(model: Any, plan: dict[str, Any], sample: Path, result: Path) -> None:
    with np.load(sample) as arrays:
        inputs = {name: as_input(arrays[name], plan["inputs"][name]) for name in arrays}
    state = {"state": model.make_state()} if plan["has_state"] else {}
    outputs = model.predict(inputs, **state)
    result.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(result, "w") as archive:  # numpy.savez refuses some names
        for name, value in outputs.items():
            for key, array in as_arrays(name, value).items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, np.asarray(array), allow_pickle=False)


def chip() -> str:
    if platform.system() != "Darwin":
        return "not a Mac"
    return subprocess.getoutput("/usr/sbin/sysctl -n machdep.cpu.brand_string")


def main() -> int:
    if len(sys.argv) != 2 or not Path(sys.argv[1]).exists():
        sys.exit("Give the model's path: python record.py PATH/TO/MODEL")
    plan = json.loads((HERE / "plan.json").read_text())
    samples = [path.relative_to(HERE / "inputs") for path in HERE.glob("inputs/**/[!.]*.npz")]
    errors: dict[str, str] = {}
    about = {"chip": chip(), "system": platform.platform(), "coremltools": ct.__version__}
    for units in UNITS:
        folder = HERE / units.lower()
        for sample in samples:  # a result from an earlier run must not pass for this one's
            (folder / sample).unlink(missing_ok=True)
        try:
            model = load(Path(sys.argv[1]), units, plan["function"])
            for sample in sorted(samples):
                record(model, plan, HERE / "inputs" / sample, folder / sample)
        except Exception as error:
            errors[units] = f"{type(error).__name__}: {error}"
        print(units, f"failed: {errors[units]!a}" if units in errors else "done", flush=True)
        (HERE / "about.json").write_text(json.dumps({**about, "errors": errors}, indent=2))
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
