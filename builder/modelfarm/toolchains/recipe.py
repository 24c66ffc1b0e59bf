"""A toolchain's Dockerfile and the files that it copies: all that decides what is in its image."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import jinja2

from modelfarm.core.graph import Toolchain
from modelfarm.core.keys import digest_of_files
from modelfarm.core.paths import IMAGES

SITE = "site"


@dataclass(frozen=True)
class Recipe:
    toolchain: Toolchain
    files: dict[str, bytes]  # a build context, less its site folder

    @property
    def dockerfile(self) -> str:
        return self.files["Dockerfile"].decode()

    @cached_property
    def digest(self) -> str:
        return digest_of_files(self.files)

    @property
    def tag(self) -> str:
        return f"modelfarm/{self.toolchain.backend}:{self.digest[:16]}"

    @property
    def base_image(self) -> str:
        return self.dockerfile.partition("ARG BASE=")[2].split()[0]

    @property
    def outside_images(self) -> list[str]:
        """All that its stages start from, other than each other."""
        starts = re.findall(r"^FROM (\S+)(?: AS (\S+))?$", self.dockerfile, re.MULTILINE)
        own = {"scratch", *(stage for _, stage in starts)}
        return list(dict.fromkeys(self.base_image if i == "${BASE}" else i for i, _ in starts if i not in own))

    @property
    def archive(self) -> dict[str, Path]:
        """The user's own file for the context. Only its checksum, in the Dockerfile, enters the digest."""
        path = self.toolchain.row.get("archive")
        return {f"{self.toolchain.backend}/archive/archive.tar.gz": path} if path else {}

    def context(self, site: dict[str, bytes]) -> dict[str, bytes]:
        site = {"README": (IMAGES / SITE / "README").read_bytes(), **site}
        return self.files | {f"{SITE}/{name}": content for name, content in site.items()}


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(IMAGES)
    templates = jinja2.Environment(
        loader=loader, trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["shell"] = shlex.quote
    return templates


@cache
def recipe_of(toolchain: Toolchain) -> Recipe:
    dockerfile = _templates().get_template(f"{toolchain.backend}/Dockerfile.j2").render(toolchain.row)
    files = {"Dockerfile": dockerfile.encode()}
    for sources in re.findall(r"^COPY (?!--from)(.+) \S+$", dockerfile, re.MULTILINE):
        for pattern in set(sources.split()) - {SITE}:
            files |= {path.relative_to(IMAGES).as_posix(): path.read_bytes() for path in IMAGES.glob(pattern)}
    return Recipe(toolchain, dict(sorted(files.items())))
