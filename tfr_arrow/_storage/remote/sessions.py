"""HTTP requests that are retried with backoff, honour `Retry-After`, and fail with their true status."""

import re
from collections.abc import Container
from contextlib import suppress
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from tfr_arrow._storage.remote.base import (
    BACKOFF_SECONDS,
    REQUEST_ATTEMPTS,
    REQUESTS_IN_FLIGHT,
    TIMEOUT_SECONDS,
    status_error,
)

PASSING_FAILURES = 408, 429, 500, 502, 503, 504
# The Hugging Face Hub counts requests over five minutes.
LONGEST_PAUSE_SECONDS = 300
# Offsets count the bytes as they are stored, so a server must not compress them.
HEADERS = {"Accept-Encoding": "identity", "User-Agent": "tfr-arrow"}


class _Retry(Retry):
    def get_retry_after(self, response: Any) -> float | None:
        """The Hub says how long to wait in a `RateLimit` header."""
        reset = re.search(r"\br=0\s*;\s*t=([0-9]+)", response.headers.get("RateLimit", ""))
        return min(int(reset[1]) + 1, LONGEST_PAUSE_SECONDS) if reset else super().get_retry_after(response)


def new_session(site: str) -> requests.Session:
    session = requests.Session()
    retry = _Retry(
        total=REQUEST_ATTEMPTS - 1,
        allowed_methods=None,
        status_forcelist=PASSING_FAILURES,
        backoff_factor=BACKOFF_SECONDS,
        backoff_jitter=BACKOFF_SECONDS,
        raise_on_status=False,
        retry_after_max=LONGEST_PAUSE_SECONDS,
    )
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=2 * REQUESTS_IN_FLIGHT, max_retries=retry))
    # Looking for proxies and certificates in the environment takes as long as a small request, so it is done once.
    settings = session.merge_environment_settings(site, {}, None, None, None)
    session.proxies, session.verify, session.trust_env = dict(settings["proxies"]), settings["verify"], False
    return session


def request(session: requests.Session, method: str, url: str, also: Container[int] = (), **arguments: Any) -> Any:
    """A reply whose body is not yet read. A status from 400 up is an error, unless it is in `also`."""
    # `session.request` would spend a quarter of a small request's time on merging settings that we do not have.
    prepared = requests.PreparedRequest()
    prepared.prepare(method, url, HEADERS | arguments.pop("headers", {}), **arguments)
    reply = session.send(prepared, stream=True, timeout=TIMEOUT_SECONDS, proxies=session.proxies)
    if reply.status_code < 400 or reply.status_code in also:
        return reply
    reason = reply.reason or ""
    with reply, suppress(ValueError, LookupError, TypeError, OSError):
        reason += f": {reply.json()['error']['message']}"
    raise status_error(reply.status_code, reason)


def range_of(reply: Any, offset: int, size: int) -> bytes:
    """The body of a reply to a request for that range."""
    with reply:
        if reply.status_code == 206:
            is_range = reply.headers.get("Content-Range", f"bytes {offset}-").startswith(f"bytes {offset}-")
        else:
            is_range = not offset and reply.headers.get("Content-Length") == str(size)
        if not is_range:
            raise OSError(f"the server did not send the range that was asked for (HTTP {reply.status_code})")
        return reply.raw.read()
