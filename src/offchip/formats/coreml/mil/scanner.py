"""The tokens of model.mil, one at a time."""

import re

from offchip.errors import ModelError, brief

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_TOKEN = re.compile(rf"\s*+(->|[\w@.+-]++|{_STRING}|.|)", re.DOTALL)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPED = dict(zip("\"'\\/abfnrtv0", "\"'\\/\a\b\f\n\r\t\v\0", strict=True))


class Scanner:
    """A cursor over a text. `token` is the next one to take, and is empty at the end."""

    def __init__(self, text: str, origin: str) -> None:
        self.text = text
        self.origin = origin
        self.token = ""
        self._counted, self._line = 0, 1
        self.jump(0)

    def jump(self, position: int) -> None:
        match = _TOKEN.match(self.text, position)
        assert match is not None
        self.token = match[1]
        self.end = match.end()

    def take(self) -> str:
        token = self.token
        self.jump(self.end)
        return token

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.jump(self.end)
        return True

    def expect(self, token: str) -> None:
        if self.token != token:
            raise self.unexpected(repr(token))
        self.jump(self.end)

    def name(self, what: str = "a name") -> str:
        first = self.token[:1]
        if not (first.isalnum() or first == "_"):
            raise self.unexpected(what)
        return self.take()

    def string(self) -> str:
        if self.token == '"':
            raise self.error("syntax error: this string has no closing quote.")
        if not self.token.startswith('"'):
            raise self.unexpected("a quoted string")
        body = self.take()[1:-1]
        return _ESCAPE.sub(_unescape, body) if "\\" in body else body

    def line(self) -> int:
        """The line of the next token. Counting resumes where it stopped, so it stays linear."""
        start = self.end - len(self.token) if self.token else len(self.text.rstrip())
        self._line += self.text.count("\n", self._counted, start)
        self._counted = max(start, self._counted)
        return self._line

    def error(self, cause: str, line: int | None = None) -> ModelError:
        return ModelError(cause, file=self.origin, place=line or self.line())

    def unexpected(self, wanted: str) -> ModelError:
        if self.token:
            return self.error(f"syntax error: expected {wanted}, found {brief(self.token)}.")
        return self.error(
            f"syntax error: expected {wanted}, but the file ends here. "
            "It may be truncated: copy or download it again."
        )


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, match[0])
