from pathlib import Path

import typer

from offchip.checks.findings import Finding, grouped
from offchip.cli import console, options
from offchip.locate import format_of, locate


def check(path: options.ModelPath, json: options.Json = False) -> None:
    """Say why a model would go wrong on its device."""
    findings = _ryzen_findings(locate(path)) or []
    groups = grouped(findings)
    if json:
        console.show_json({"findings": [group[0] for group in groups]})
    else:
        for first, *_ in groups:
            console.show(f"{first.severity} {first.code}: {first.where}: {first.message}")
    if any(finding.severity == "error" for finding in findings):
        raise typer.Exit(1)


def _ryzen_findings(path: Path) -> list[Finding] | None:
    """The one way in to the checks of Ryzen AI files. None for a model of another kind."""
    if format_of(path) == "coreml":
        return None
    from offchip.checks.ryzen import check_ryzen

    return check_ryzen(path)
