"""The parts of a URI, and which of them are secret.

The path in a URI is taken as it is written, as the clouds' own tools take it: it may hold spaces, `%`, `#` and globs.
"""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

WEB_SCHEMES = {"http", "https"}
SECRET_OPTION = re.compile(r"sig|secret|token|key|pass|credential(?!_kind)", re.IGNORECASE)


class Uri(NamedTuple):
    """`login` ends with its `@`, and `query` begins with its `?`."""

    scheme: str
    login: str
    host: str
    path: str
    query: str

    @classmethod
    def parse(cls, text: str) -> "Uri":
        scheme, _, rest = text.partition("://")
        scheme = scheme.lower()
        # A `?` is a glob's unless `name=` follows it.
        query = re.search(r"\?.*" if scheme in WEB_SCHEMES else r"\?[\w.-]+=[^?]*$", rest, re.DOTALL)
        rest = rest[: query.start()] if query else rest
        # A secret key may hold `/`. A bucket's name holds no `:`, where a host's may.
        login = re.match(r"[^/]*@|[^/:]*:[^@]*@" if scheme.startswith("s3") else r"[^/]*@", rest)
        host, _, path = rest[login.end() if login else 0 :].partition("/")
        return cls(scheme, login[0] if login else "", host, path, query[0] if query else "")

    @property
    def place(self) -> str:
        """What comes before the path, without credentials. Azure puts the container where a user's name would be."""
        container = self.login[:-1].partition(":")[0] + "@" if self.login and self.scheme.startswith("abfs") else ""
        return f"{self.scheme}://{container}{self.host}/"

    @property
    def secrets(self) -> tuple[str, ...]:
        options = [option.partition("=") for option in self.query[1:].split("&")]
        values = [value for name, _, value in options if SECRET_OPTION.search(name)]
        user, _, password = self.login[:-1].partition(":")
        written = [self.query[1:], password, "" if self.scheme.startswith("abfs") else user, *values]
        forms = {form for text in written for form in (text, unquote(text), escaped(text)) if len(form) > 3}
        return tuple(sorted(forms, key=len, reverse=True))


def escaped(text: str) -> str:
    return quote(unquote(text), safe="")
