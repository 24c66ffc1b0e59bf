"""fetch_scripts.py HOST BACKEND LIBRARY FOLDER: lay out two commits' scripts as later Triton images hold theirs."""

from __future__ import annotations

import sys
import tarfile
import urllib.request
from pathlib import Path


def unpack(url: str, wanted: tuple[str, ...], folder: Path) -> None:
    with urllib.request.urlopen(url, timeout=300) as response, tarfile.open(fileobj=response, mode="r|gz") as archive:
        for entry in archive:
            name = entry.name.partition("/")[2]
            if entry.isfile() and name.startswith(wanted) and ".." not in name.split("/"):
                content = archive.extractfile(entry)
                assert content
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content.read())


if __name__ == "__main__":
    host, backend, library, out = sys.argv[1:]
    unpack(f"{host}/triton-inference-server/tensorrtllm_backend/archive/{backend}.tar.gz", ("all_models/",), Path(out))
    wanted = ("examples/", "requirements.txt", "tensorrt_llm/version.py")
    unpack(f"{host}/NVIDIA/TensorRT-LLM/archive/{library}.tar.gz", wanted, Path(out))
    # A folder of that name would hide the installed package from whatever starts in /app.
    Path(out, "tensorrt_llm/version.py").rename(Path(out, "version.py"))
    Path(out, "tensorrt_llm").rmdir()
