"""The entries of a matrix file, and how their mistakes are worded."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar
from unicodedata import normalize

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from modelfarm.core.graph import Toolchain
from modelfarm.core.suggest import suggestion
from modelfarm.core.units import MIB, parse_size

from .document import Document, Place

_LONGEST_NAME_BYTES = 150
_TOKEN_ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "pad", "mask", "sep", "cls")]


@dataclass(frozen=True)
class Surroundings:
    """What an entry is read against."""

    folder: Path

    def path(self, typed: str | Path) -> Path:
        """A folder from macOS has its Hangul and accents decomposed, and looks the same as what is typed."""
        text = os.path.expanduser(typed)
        spellings = [self.folder / form for form in (text, normalize("NFD", text), normalize("NFC", text))]
        return next(filter(os.path.exists, spellings), spellings[0])


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def usable_name(name: str) -> str:
    if (
        not name.strip(". ")
        or not name.isprintable()
        or set(name) & set("/\\")
        or len(name.encode()) > _LONGEST_NAME_BYTES
    ):
        raise ValueError(f"{name!r} cannot name a folder. Give a short `name` without slashes.")
    return name


def _one_line(text: str) -> str:
    if not text or re.search(r"[\x00-\x1f]", text):
        raise ValueError(f"{text!r} is empty or holds a control character. Write it on one line.")
    return text


def _size(typed: str) -> str:
    with suppress(ValueError):
        if parse_size(typed) >= MIB:
            return typed
    raise ValueError(f"`{typed}` is not a size of 1M or more. Write it as 512M or 4G.")


def _public_url(url: str) -> str:
    if re.search(r"[^!-~]|^https?://[^/]*@", url):
        raise ValueError("`repository` is written into every manifest. Give a URL without spaces or credentials.")
    return url


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    assert info.context
    path = info.context.path(path)
    if not os.path.isfile(path):
        raise ValueError(f"{path} is not a file. A relative path starts at the matrix file's folder.")
    return Path(path)


Size = Annotated[str, AfterValidator(_size)]
Line = Annotated[str, AfterValidator(_one_line)]
ExistingFile = Annotated[Path, AfterValidator(_existing_file)]
Texts = Annotated[list[str], BeforeValidator(as_list)]


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)


class ModelEntry(Entry):
    source: Line = Field(description="A Hub id, or a folder.")
    name: Annotated[str, AfterValidator(usable_name)] | None = Field(None, description="Names its cells and files.")
    revision: Line | None = Field(None, description="A branch, tag or commit on the Hub.")
    ignore: Texts = Field([], description="Glob patterns of files to leave out.")
    trust_remote_code: bool = Field(False, description="Let the model's own Python run inside steps.")
    base: Line | None = Field(None, description="An adapter's base, as a folder or a Hub id with optional @revision.")
    special_tokens: dict[str, str] = Field({}, description="Tokens by role, such as {pad_token: '[PAD]'}.")

    @field_validator("special_tokens")
    @classmethod
    def _by_known_roles(cls, tokens: dict[str, str]) -> dict[str, str]:
        roles = {role.removesuffix("_token") + "_token": token for role, token in tokens.items()}
        for role in roles.keys() - set(_TOKEN_ROLES):
            raise ValueError(f"`{role}` is no special token. {suggestion(role, _TOKEN_ROLES)}")
        return roles


class ToolchainEntry(Entry):
    extends: str = Field(description="A shipped toolchain.")
    env: dict[Annotated[str, Field(pattern=r"^\w+$")], str] = Field({}, description="Variables for its steps.")
    path: Line | None = Field(None, description="A folder where the programs are already installed.")
    python: Line | None = Field(None, description="A Python that has the packages, or `current`.")
    repository: Annotated[str, AfterValidator(_public_url)] | None = Field(None, description="A git URL.")
    ref: str | None = Field(None, pattern=r"^\w[\w./+-]*$", description="A tag or full commit.")
    cuda_image: str | None = Field(None, pattern=r"^\w[\w./:@-]*$", description="An image that has nvcc.")
    base: str | None = Field(None, pattern=r"^\w[\w./:@-]*$", description="The image to start from.")
    archive: ExistingFile | None = Field(None, description="NVIDIA's archive, which you have downloaded.")
    archive_sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$", description="Its checksum.")


class Exclusion(Entry):
    model: Texts = Field([], description="Names or sources of models, as glob patterns.")
    format: Texts = []
    precision: Texts = []
    toolchain: Texts = []


class Target(Entry):
    """One point of a target's axes. Each backend adds its own options."""

    backend: ClassVar[str]
    precisions: ClassVar[Mapping[str, str]]  # each accepted spelling in upper case, and the name that it stands for

    format: str
    precision: str
    toolchain: str | None = Field(None, description="See `modelfarm images list`.")

    def variant(self) -> list[str]:
        """Words that tell this cell from others of the same precision and toolchain."""
        return []

    def meaning(self) -> object:
        """The options that have an effect on this cell. Two targets for one cell must agree in them."""
        return None

    def conflict(self, toolchain: Toolchain) -> str | None:
        """Why these options cannot go together, if so."""
        return None


_E = TypeVar("_E", bound=Entry)
_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "float_parsing": "a number, such as 0.05",
    "float_type": "a number, such as 0.05",
    "string_type": "one value, not a list or mapping; quote text that starts with [ or {",
    "string_pattern_mismatch": "one word, without spaces or a leading dash",
}


def read_entry(
    document: Document, kind: type[_E], data: Any, place: Place, context: Surroundings, within: Mapping[str, int] = {}
) -> _E | None:
    """`within` gives the position in its list of each field that was taken from an axis."""
    if not isinstance(data, dict):
        document.mistake(place, f"expected a mapping with {', '.join(kind.model_fields)}.")
        return None
    try:
        return kind.model_validate(data, context=context)
    except ValidationError as invalid:
        unknown = [key for key in data if key not in kind.model_fields]
        for error in invalid.errors():
            key = str(error["loc"][0])
            if error["type"] == "extra_forbidden":
                message = f"unknown key `{key}`. {suggestion(key, kind.model_fields)}"
            elif error["type"] == "missing":
                if any(f"`{key}`" in suggestion(typed, kind.model_fields) for typed in unknown):
                    continue
                message = f"`{key}` is missing."
            elif error["type"] == "value_error":
                message = str(error["ctx"]["error"])
            elif error["type"] in _EXPECTED:
                message = f"`{key}` must be {_EXPECTED[error['type']]}."
            else:
                message = f"`{key}`: {error['msg'].lower()}."
            document.mistake((*place, key, within.get(key, -1)), message)
        return None
