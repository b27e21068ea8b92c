"""Run the tests that ship inside coremltools, with offchip in the place of Core ML.

    python -m tools.apple_suite [OPTIONS] [PYTEST'S OPTIONS]

Off a Mac those tests pass without comparing anything, so only a case that asks for a prediction
counts here. The last line has the figures. docs/ops.md explains them.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import pytest

import offchip
from tools.apple_suite import results
from tools.apple_suite.counting import Cases
from tools.apple_suite.legacy import GROUPS, LegacyCases
from tools.apple_suite.programs import OP_TESTS, ProgramCases
from tools.apple_suite.selection import Selection

_QUIET = ["-q", "--tb=no", "-rN", "-W", "ignore", "-p", "no:cacheprovider", "-c", os.devnull]


def main() -> int:
    options, pytest_options = _parser().parse_known_args()
    baseline = results.read(options.baseline)
    if options.summarize:
        print(results.summary(results.read(options.summarize), baseline))
        return 0

    if options.legacy:
        os.environ["PYMIL_TEST_TARGETS"] = "neuralnetwork"
        pytest_options.append("--continue-on-collection-errors")
    coremltools = _pose_as_a_mac(engine=options.engine, precision=options.precision)
    root = Path(coremltools.__file__).parent
    with options.results.open("w", encoding="utf-8") as file:
        log = results.Log(file)
        cases: Cases
        if options.legacy:
            cases = LegacyCases(coremltools, log, options.legacy, options.slow, options.zeros)
            paths = [path for group in options.legacy for path in GROUPS[group]]
        else:
            cases = ProgramCases(coremltools, log, may_refuse=options.engine == "fused")
            paths = [options.tests]
        selection = Selection(
            cases.wants, options.sample, options.per_function, options.shard, options.seed
        )
        arguments = [*(str(root / path) for path in paths), "--rootdir", str(root), *_QUIET]
        status = pytest.main([*arguments, *pytest_options], plugins=[selection, cases])
    print(results.summary(log.results, baseline))
    return status


def _pose_as_a_mac(**load_options: str) -> Any:
    """Gives coremltools, with its tests' checks for macOS answered."""
    os.environ["INCLUDE_MIL_FP32_UNIT_TESTS"] = "1"
    os.environ["TQDM_DISABLE"] = "1"
    offchip.patch_coremltools(force=True, **load_options)
    import coremltools

    coremltools._deps._IS_MACOS, coremltools._deps._MACOS_VERSION = True, (26, 0)
    coremltools.models.utils._is_macos = lambda: True
    return coremltools


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m tools.apple_suite",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument_group("how offchip runs").add_argument
    add("--engine", choices=["onnxruntime", "fused", "auto"], default="onnxruntime")
    add("--precision", choices=["declared", "float32", "fast"], default="declared")

    add = parser.add_argument_group("which cases run").add_argument
    add("--tests", metavar="PATH", default=OP_TESTS, help="a path inside coremltools")
    add("--sample", metavar="N", type=int, help="this many, at random")
    add("--per-function", metavar="N", type=int, help="this many of each test function")
    add("--shard", metavar="I/N", type=_shard, default=(1, 1), help="part I of N, from 1")
    add("--seed", type=int, default=0)

    add = parser.add_argument_group("results").add_argument
    files: dict[str, Any] = {"metavar": "FILE", "type": Path, "nargs": "+", "default": []}
    add("--results", metavar="FILE", type=Path, default=Path(os.devnull), help="a line a case")
    add("--summarize", **files, help="run nothing, and give the figures of these results")
    add("--baseline", **files, help="also list the cases that fail, but pass in these results")

    add = parser.add_argument_group(
        "neuralnetwork and classic models, in place of ML Programs",
        "The group `classic` needs the extra `legacy-tests`, and neither xgboost nor libsvm.",
    ).add_argument
    groups = ",".join(GROUPS)
    add("--legacy", metavar=groups, nargs="?", const=list(GROUPS), type=_groups, help="or all")
    add("--slow", action="store_true", help="run Apple's stress tests too")
    add("--zeros", action="store_true", help="wipe every answer, to show which cases check none")
    return parser


def _shard(text: str) -> tuple[int, int]:
    index, count = map(int, text.split("/"))
    if not 1 <= index <= count:
        raise argparse.ArgumentTypeError(f"I must be from 1 to N, but it is {text}")
    return index, count


def _groups(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(GROUPS):
        raise argparse.ArgumentTypeError(f"there is no group {', '.join(sorted(unknown))}")
    return text.split(",")


if __name__ == "__main__":
    sys.exit(main())
