"""A report as one HTML page. It has no script, and may load nothing."""

from importlib.resources import files

from offchip.checks.page import sections
from offchip.checks.page.markup import Markup, tag
from offchip.checks.report import Report

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def page(title: str, report: Report) -> str:
    style = Markup(files(__name__).joinpath("style.css").read_text("utf-8"))
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    body = tag("body", tag("h1", title), *sections.Sections(report).all())
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
