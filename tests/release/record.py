"""Record the public surface of a release, for test_release.py to hold later ones to.

    PYTHONPATH=RELEASE/src:tests python -m release.record

RELEASE is a checkout of the release. The record goes to a folder here, named for its version.
"""

import json
import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from release import pickles, samples, surface

import offchip

HERE = Path(__file__).resolve().parent


def record(folder):
    text = (HERE / "command_lines.txt").read_text()
    lines = [line for line in text.splitlines() if line and not line.startswith("#")]
    usage = surface.usage()
    if untried := set(usage["offchip"]["commands"]) - {line.split()[0] for line in lines}:
        sys.exit(f"command_lines.txt has no line for {', '.join(sorted(untried))}.")
    observed = {
        "python": surface.python_api(),
        "usage": usage,
        "outcomes": {line: surface.outcome(line) for line in lines},
        "stops": surface.stops(),
    }
    folder.mkdir()
    for name, facts in observed.items():
        entries = (f"{json.dumps(subject)}: {json.dumps(fact)}" for subject, fact in facts.items())
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
    pickles.write(folder / "model_and_state.pickle")


if __name__ == "__main__":
    destination = HERE / offchip.__version__
    if destination.exists():
        sys.exit(f"{destination} exists, and a record is never written again.")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["OFFCHIP_CACHE"] = str(Path(scratch, "cache"))
        samples.write_all(Path(scratch))
        record(destination)
    print(f"recorded {Path(offchip.__file__).parent} in {destination}")
