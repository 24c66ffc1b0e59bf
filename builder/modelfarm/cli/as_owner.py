"""The entry point under Compose, which cannot tell a service who called it. The checkout's owner stands for them."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from .main import main

_VOLUMES = (Path("/farm"), Path("/artifacts"))
_SOCKET = Path("/var/run/docker.sock")


def _caller() -> tuple[int, int]:
    if not (named := os.environ.get("MODELFARM_USER")):
        return Path.cwd().stat().st_uid, Path.cwd().stat().st_gid
    if not (ids := re.fullmatch(r"(\d+):(\d+)", named)):
        print(f"MODELFARM_USER is `{named}`.\nGive it as numbers, such as 1000:1000.", file=sys.stderr)
        sys.exit(2)
    return int(ids[1]), int(ids[2])


def _become(user: int, group: int) -> None:
    for volume in filter(Path.is_dir, _VOLUMES):
        # A new volume is root's, as is all that a builder running as root put there.
        if user and volume.stat().st_uid == 0:
            for path in (*volume.rglob("*"), volume):
                if path.lstat().st_uid == 0:
                    os.lchown(path, user, group)
    os.setgroups([_SOCKET.stat().st_gid] if _SOCKET.exists() else [])
    os.setgid(group)
    os.setuid(user)


if __name__ == "__main__":
    if os.getuid() == 0:
        _become(*_caller())
    sys.exit(main())
