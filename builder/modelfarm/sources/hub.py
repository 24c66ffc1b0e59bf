"""The Hugging Face Hub. Its token never leaves this process."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers, tqdm  # type: ignore[attr-defined]

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import HubFile
from modelfarm.store.hashes import sha256_of

_T = TypeVar("_T")
_PAUSES = (1, 4, 15)  # seconds before each further try
_LONGEST_PAUSE = 300  # the Hub's rate limits last five minutes


class UnreachableError(FarmError):
    """The Hub gave no answer, as opposed to a refusal."""


def _patiently(ask: Callable[[], _T], seconds: float = _LONGEST_PAUSE, rate_limits: bool = True) -> _T:
    """Waits out a busy Hub, unless it wants a pause of `seconds` or more."""
    for pause in _PAUSES:
        try:
            return ask()
        except errors.HfHubHTTPError as error:
            status, wish = error.response.status_code, error.response.headers.get("Retry-After", "")
            pause = int(wish) if wish.isdecimal() else pause
            if not (status >= 500 or (status == 429 and rate_limits)) or pause >= seconds:
                raise
            time.sleep(pause)
    return ask()


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    login = "set HF_TOKEN or run `hf auth login`"
    try:
        yield
    except errors.GatedRepoError:
        raise FarmError(f"{repo} is gated.\nAccept its terms on its Hub page, and {login}.") from None
    except errors.RevisionNotFoundError:
        raise FarmError(f"{repo} has no such revision.\nCheck `revision` against its branches and tags.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError, errors.HfHubHTTPError) as error:
        status = getattr(getattr(error, "response", None), "status_code", 404)
        if status == 429 or status >= 500:
            raise UnreachableError(f"the Hub answered {status} for {repo}.\nBuild again later.") from None
        raise FarmError(
            f"{repo} is not a folder here, and the Hub has no such model for you.\n"
            f"Check the spelling. For a private model, {login}."
        ) from None
    except Exception as error:
        # The HTTP library behind huggingface_hub changes between its versions, and its errors with it.
        if isinstance(error, FarmError) or getattr(error, "errno", None):
            raise
        cause = re.sub(r"Bearer .*", "Bearer …", str(error))  # a header that cannot be sent is quoted
        raise UnreachableError(
            f"cannot get {repo} from the Hub: {cause}\nCheck the network and HF_ENDPOINT. A download resumes."
        ) from None


def resolve(repo: str, revision: str, timeout: float) -> str:
    def ask() -> str:
        return str(huggingface_hub.HfApi().model_info(repo, revision=revision, expand=["sha"], timeout=timeout).sha)

    with _explained(repo):
        return _patiently(ask, timeout / 2)


def list_files(repo: str, commit: str) -> dict[str, HubFile]:
    with _explained(repo):
        tree = _patiently(lambda: list(huggingface_hub.HfApi().list_repo_tree(repo, revision=commit, recursive=True)))
        return {
            entry.path: HubFile(entry.size, entry.lfs.sha256 if entry.lfs else None, entry.blob_id)
            for entry in tree
            if isinstance(entry, huggingface_hub.RepoFile)
        }


def _get(repo: str, commit: str, name: str, file: HubFile, into: BinaryIO, advanced: Callable[[int], None]) -> None:
    """hf_hub_download would start a file again after an interrupted run."""

    class Progress(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(**{**options, "disable": True})  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            advanced(int(n or 0))

    def ask() -> None:
        url, headers = huggingface_hub.hf_hub_url(repo, name, revision=commit), build_hf_headers()
        http_get(url, into, resume_size=into.tell(), headers=headers, expected_size=file.size, tqdm_class=Progress)

    with _explained(repo):
        _patiently(ask, rate_limits=False)  # http_get waits those out itself


def read(repo: str, commit: str, name: str, file: HubFile) -> bytes:
    content = BytesIO()
    _get(repo, commit, name, file, content, lambda _: None)
    return content.getvalue()


def cached_copy(repo: str, commit: str, name: str) -> Path | None:
    """The file in huggingface_hub's own cache, if another program has put it there."""
    path = huggingface_hub.try_to_load_from_cache(repo, name, revision=commit)
    return Path(path) if isinstance(path, str) else None


def is_genuine(file: HubFile, path: Path, sha256: str) -> bool:
    if file.sha256:
        return sha256 == file.sha256
    return hashlib.sha1(b"blob %d\0" % file.size + path.read_bytes()).hexdigest() == file.git_id


def download(repo: str, commit: str, name: str, file: HubFile, partial: Path, advanced: Callable[[int], None]) -> str:
    """Completes `partial` and returns its SHA-256."""
    with partial.open("ab") as into:
        advanced(resumed := into.tell())
        if into.tell() < file.size:
            _get(repo, commit, name, file, cast(BinaryIO, into), advanced)
    sha256 = sha256_of(partial)
    if not is_genuine(file, partial, sha256):
        advanced(-partial.stat().st_size)
        partial.unlink()
        if resumed:  # the damage may lie in the part that was kept
            return download(repo, commit, name, file, partial, advanced)
        raise FarmError(f"{name} arrived with another checksum than the Hub lists.\nBuild again to download it anew.")
    return sha256


def endpoint() -> str:
    return str(huggingface_hub.HfApi().endpoint)


def has_token() -> bool:
    return huggingface_hub.get_token() is not None
