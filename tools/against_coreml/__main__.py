"""Compare offchip with the real Core ML on small models. It needs a Mac.

    python -m tools.against_coreml FOLDER

Each case is converted in float32 and in fp16, and run on each choice of compute units. FOLDER gets
differences.md, every answer in trials.json, and the models. A difference is something learned, not
a failure, so the exit status is 0 even then.
"""

import argparse
import os
import platform
import sys
from contextlib import closing
from pathlib import Path

import offchip
from tools.against_coreml import report
from tools.against_coreml.cases import CASES
from tools.against_coreml.runners import CoreML, ask_offchip

UNITS = ("CPU_ONLY", "CPU_AND_GPU", "CPU_AND_NE", "ALL")


def main() -> None:
    options = _parser().parse_args()
    if sys.platform != "darwin" and not options.stand_in:
        sys.exit("Core ML needs a Mac. To try this script elsewhere, add --stand-in declared.")
    cases = [case for case in CASES if case.name.startswith(tuple(options.only))]
    if not cases:
        sys.exit(f"no case's name starts with {' or '.join(options.only)}.")
    os.environ["TQDM_DISABLE"] = "1"
    from tools.against_coreml import packages

    (options.folder / "models").mkdir(parents=True, exist_ok=True)
    trials = []
    with closing(CoreML(options.stand_in)) as core_ml:
        for case in cases:
            print(case.name, flush=True)
            feed = packages.feed_of(case)
            for precision in packages.PRECISIONS:
                package = options.folder / "models" / f"{case.name}-{precision}.mlpackage"
                packages.convert(case, precision, package)
                ours = ask_offchip(package, feed)
                for units in options.units:
                    theirs = core_ml.ask(package, units, feed)
                    trials.append(report.Trial(case.name, precision, units, feed, ours, theirs))

    setting = {
        "offchip": offchip.__version__,
        "against": f"offchip itself, as {options.stand_in}" if options.stand_in else "Core ML",
        "system": platform.platform(),
        "devices": ", ".join(core_ml.devices),
    }
    print(report.write(trials, setting, options.folder))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m tools.against_coreml",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("folder", metavar="FOLDER", type=Path)
    add("--only", metavar="NAME", nargs="+", default=[""], help="the cases that start so")
    add("--units", nargs="+", choices=UNITS, default=UNITS)
    add(
        "--stand-in",
        choices=["declared", "float32"],
        help="test this script, with offchip at this precision in the place of Core ML",
    )
    return parser


if __name__ == "__main__":
    main()
