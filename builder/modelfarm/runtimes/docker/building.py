"""Send a build context to the engine. The SDK uses the classic builder, so templates avoid BuildKit's syntax."""

from __future__ import annotations

import io
import re
import tarfile
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from modelfarm.core.errors import FarmError
from modelfarm.runtimes.base import Session

from .engine import Engine, engine_errors

_TEMPORARY_STAGE = "org.modelfarm.stage=temporary"
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


@contextmanager
def _context(files: Mapping[str, bytes | Path], folder: Path) -> Iterator[IO[bytes]]:
    """On disk, since a user's archive may be larger than memory."""
    with tempfile.TemporaryFile(dir=folder) as context:
        with tarfile.open(fileobj=context, mode="w") as tar:
            for name, content in files.items():
                with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
                    entry = tarfile.TarInfo(name)
                    entry.size = file.seek(0, io.SEEK_END)
                    file.seek(0)
                    tar.addfile(entry, file)
        context.seek(0)
        yield context


def build_image(engine: Engine, files: Mapping[str, bytes | Path], session: Session, label: str) -> str:
    """Returns the id of an image that has no tag yet."""
    image, fraction, last_lines = "", 0.0, deque[str](maxlen=3)
    with (
        engine_errors(),
        _context(files, session.run.folder) as context,
        session.log(label).open("a", encoding="utf-8", buffering=1) as log,
    ):
        # The host's network, because a mirror is often reachable only from there.
        options = {"custom_context": True, "decode": True, "rm": True, "forcerm": True, "network_mode": "host"}
        for message in engine.api.build(fileobj=context, **options):
            if session.cancelled.is_set():
                raise FarmError("interrupted")
            if "error" in message:
                log.write(message["error"])
                raise FarmError("\n".join(["its image did not build.", *(last_lines or [message["error"]])]))
            image = message.get("aux", {}).get("ID", image)
            text = _COLOUR.sub("", message.get("stream", ""))
            log.write(text)
            if step := re.match(r"Step (\d+)/(\d+)", text):
                fraction = (int(step.group(1)) - 1) / int(step.group(2))
                last_lines.clear()
            for line in filter(None, map(str.strip, text.splitlines())):
                session.events.progressed(label, fraction, line)
                if not line.startswith(("Step ", "--->", "Removing intermediate")):
                    last_lines.append(line[:400])
    return image


def remove_temporary_stages(engine: Engine) -> None:
    """They hold the site settings. They are kept until the command ends, since toolchains share them."""
    with engine_errors():
        engine.api.prune_images(filters={"dangling": True, "label": _TEMPORARY_STAGE})
