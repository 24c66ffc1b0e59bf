"""Named objects in an S3 bucket or a folder, with patience for a server that is away."""

from __future__ import annotations

import ipaddress
import os
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from obstore.exceptions import AlreadyExistsError, BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import LocalStore, S3Store

from modelfarm.core.errors import FarmError, UsageError

if TYPE_CHECKING:
    from obstore.store import S3Credential

PATIENCE_SECONDS = 300.0
_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_T = TypeVar("_T")


class UnavailableError(FarmError):
    """The shared store does not answer this machine, or refuses it."""


def is_loopback(host: str) -> bool:
    """By its spelling alone: what a name resolves to can change between the check and its use."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def _endpoint(region: str) -> str:
    endpoint = _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    if not endpoint:
        return f"https://s3.{region}.amazonaws.com"
    found = re.fullmatch(r"(https?)://(?:([\w.-]+)|\[([0-9a-f:]+)\])(:\d{1,5})?(/[\w./-]*)?", endpoint, re.ASCII)
    if not found:
        raise UsageError("AWS_ENDPOINT_URL is not a plain address.\nWrite it as https://HOST:PORT, with no password.")
    allowed = (_variable("AWS_ALLOW_HTTP") or "").lower() in ("1", "true", "yes")
    if found[1] == "http" and not is_loopback(found[2] or found[3]) and not allowed:
        raise UsageError(
            f"{endpoint} is not encrypted, so whoever is on the way could read models and forge results.\n"
            "Use https, or set AWS_ALLOW_HTTP=true on a network that you trust."
        )
    return endpoint.rstrip("/")


def _s3(address: str) -> S3Store:
    """Given no keys, the library would ask a cloud's metadata service for some."""
    if not (found := re.fullmatch(r"s3://([\w.-]+)((?:/+[\w=+-][\w.=+-]*)*)/*", address, re.ASCII | re.IGNORECASE)):
        raise UsageError("--shared-store is not a bucket's address.\nWrite it as s3://BUCKET/FOLDER, in plain letters.")
    key, secret, token = map(_variable, _SECRETS)
    if not key or not secret:
        raise UsageError(f"{address} needs credentials.\nSet AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    region = _variable("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
    if not re.fullmatch(r"[!-~]+", f"{key}{token or ''}{region}"):
        raise UsageError("AWS_ACCESS_KEY_ID, AWS_SESSION_TOKEN or AWS_REGION holds odd characters.\nSet it again.")
    endpoint = _endpoint(region)
    keys: S3Credential = {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": None}
    return S3Store(
        found[1],
        prefix="/".join(filter(None, found[2].split("/"))) or None,
        endpoint=endpoint,
        region=region,
        credential_provider=lambda: keys,
        # The whole of a large file takes hours, so it is silence that ends a transfer.
        client_options={"allow_http": endpoint.startswith("http:"), "timeout": "7d", "read_timeout": "60s"},
        retry_config={"max_retries": 2},
    )


def _folder(address: str) -> LocalStore:
    folder = Path(os.path.expanduser(address)).resolve()
    if (folder / "modelfarm-store.json").exists():
        raise UsageError(f"{folder} is one machine's own store.\nGive --shared-store another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    return LocalStore(folder)


def _cause(error: Exception) -> str:
    """A server's answer can repeat the request's keys, so only its code is kept."""
    text = str(error).partition("\n\nDebug source")[0]
    text = found[1] if (found := re.search(r"<Code>(\w+)</Code>", text)) else text.partition("\n")[0]
    for secret in filter(None, map(_variable, _SECRETS)):
        text = text.replace(secret, "…")
    return text[-300:].rstrip(".")


class Bucket:
    def __init__(self, address: str) -> None:
        self.address = address = address.strip()
        if "://" in address and urlsplit(address).scheme != "s3":
            raise UsageError("--shared-store is neither a folder nor an s3:// address.\nName one of those.")
        self.objects = _s3(address) if "://" in address else _folder(address)
        self._away_since: float | None = None

    def note_answer(self) -> None:
        self._away_since = None

    def patiently(
        self, action: Callable[[], _T], cancelled: threading.Event, tell: Callable[[str], None], patience: float
    ) -> _T:
        """Tries until the store has been away for that long. From then on each call tries once, until one succeeds."""
        while True:
            try:
                value = action()
            except (PermissionDeniedError, UnauthenticatedError, PermissionError) as error:
                raise UnavailableError(
                    f"the shared store {self.address} refuses this machine: {_cause(error)}.\n"
                    "Check its credentials, and their rights to read, write and list."
                ) from None
            except AlreadyExistsError:
                raise
            except BaseError as error:
                self._away_since = since = self._away_since or time.monotonic()
                if time.monotonic() - since >= patience or isinstance(self.objects, LocalStore):
                    raise UnavailableError(
                        f"the shared store {self.address} cannot be used: {_cause(error)}.\n"
                        "Check its address and server, and build again; finished steps are kept."
                    ) from None
                tell(f"The shared store {self.address} does not answer. Trying for {patience:.0f} s.")
                if cancelled.wait(min(10, 0.5 + (time.monotonic() - since) / 4)):
                    raise FarmError("interrupted") from None
            else:
                self.note_answer()
                return value
