"""The one list of the findings' codes. mypy holds each finding in the source to it."""

import json
import re
from pathlib import Path

from offchip.checks.findings import CODES

ROOT = Path(__file__).parents[2]
H = "tensor<fp16, [1]>"


def test_every_released_code_is_listed():
    records = [json.loads(path.read_text()) for path in ROOT.glob("tests/release/*/outcomes.json")]
    outcomes = [outcome for record in records for outcome in record.values()]
    released = {found.split()[1] for outcome in outcomes for found in outcome.get("finds", ())}
    assert len(released) > 20
    assert released <= set(CODES)


def test_the_docs_explain_each_code_and_no_other():
    explained = set()
    for page in ROOT.glob("docs/*.md"):
        for table in re.findall(r"^\| Code \|.*\n((?:\|.*\n)+)", page.read_text("utf-8"), re.M):
            first_cells = " ".join(row.split("|")[1] for row in table.splitlines())
            explained.update(re.findall(r"`(.*?)`", first_cells))
    assert explained == set(CODES)


def test_a_mistyped_code_gets_a_warning(command, bundle):
    arguments = "check", bundle(f"{H} x", f"{H} y = mul(x = x, y = x)"), "-i", 300
    status, _, err = command(*arguments, "--ignore", "overflw,drift", "--ignore", "zzz")
    assert status == 1
    first, second = err.splitlines()
    assert first.startswith("warning: --ignore 'overflw'")
    assert first.endswith("Did you mean 'overflow'?")
    assert "The codes are assumption, " in second
    assert command(*arguments, "--ignore", "overflow")[::2] == (0, "")
