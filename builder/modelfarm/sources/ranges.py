"""Part of a file on the Hub."""

from __future__ import annotations

from . import hub  # first, since it turns the library's telemetry off

# isort: split
from huggingface_hub import hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]
from huggingface_hub.utils._http import http_stream_backoff

_TIMEOUT = 30


def read_range(repo: str, commit: str, name: str, start: int, count: int) -> bytes:
    if count <= 0:
        return b""
    headers = {**build_hf_headers(), "Range": f"bytes={start}-{start + count - 1}"}
    url, received = hf_hub_url(repo, name, revision=commit), bytearray()
    with hub._explained(repo), http_stream_backoff("GET", url, headers=headers, timeout=_TIMEOUT) as response:
        hf_raise_for_status(response)
        skipped = 0 if response.status_code == 206 else start  # a mirror may send the whole file
        for chunk in response.iter_bytes():
            received += chunk
            if len(received) >= skipped + count:
                return bytes(received[skipped : skipped + count])
    raise hub.UnreachableError(f"the Hub broke off inside {name}.\nTry again.")
