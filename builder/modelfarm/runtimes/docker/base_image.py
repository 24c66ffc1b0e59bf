"""The images that recipes start from. Debian's, if it cannot be pulled, is bootstrapped from packages."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from pathlib import Path

import docker

from modelfarm.core.errors import FarmError
from modelfarm.core.paths import IMAGES
from modelfarm.runtimes import site
from modelfarm.runtimes.base import Session

from .building import build_image
from .engine import Engine, engine_errors

_KEYRING = "usr/share/keyrings/debian-archive-keyring.gpg"
# mmdebstrap only unpacks, which needs no root. The packages are then configured inside the image.
_KEEP_PACKAGES = 'mkdir -p "$1/debs/essential" && mv "$1"/var/cache/apt/archives/*.deb "$1/debs/essential"'
# The site's options and mirror stay out: the image gets the mirror that apt's own example names.
_FORGET_SITE = 'rm -f "$1"/etc/apt/apt.conf.d/99mmdebstrap "$1"/etc/apt/sources.list'
_DOCKERFILE = r"""FROM scratch
ADD root.tar /
COPY install.sh /debs/
RUN sh /debs/install.sh \
 && echo "deb $(grep -ho -m1 'http://[^ ]*/debian' /usr/share/doc/apt/examples/*sources*) {suite} main" \
    >/etc/apt/sources.list
LABEL org.modelfarm.bootstrapped=true
CMD ["bash"]
"""


def pull(engine: Engine, name: str, session: Session, label: str) -> str | None:
    """Returns the engine's complaint, if any. NVIDIA's images take minutes, so this reports and can be interrupted."""
    layers: dict[str, tuple[int, int]] = {}
    with engine_errors():
        try:
            for message in engine.api.pull(name, stream=True, decode=True):
                if session.cancelled.is_set():
                    raise FarmError("interrupted")
                if "error" in message:
                    return str(message["error"])
                if message.get("status") == "Downloading" and (detail := message["progressDetail"]).get("total"):
                    layers[message["id"]] = detail.get("current", 0), detail["total"]
                    done, total = map(sum, zip(*layers.values(), strict=True))
                    session.events.progressed(label, done / total, f"pulling {name}")
        except docker.errors.APIError as error:
            return str(error.explanation)
    return None


def ensure_base_image(engine: Engine, name: str, session: Session, label: str) -> None:
    if engine.image_id(name):
        return
    session.events.progressed(label, None, f"pulling {name}")
    if complaint := pull(engine, name, session, label):
        with session.log(label).open("a", encoding="utf-8") as log:
            print(complaint, file=log)
    if engine.image_id(name):
        return
    if not name.startswith("debian:"):
        raise FarmError(
            f"{name} cannot be pulled: {complaint}\n"
            "Run `docker login` for its registry, bring it in with `docker load`, or name another image as `base`."
        )
    suite = name.partition(":")[2].removesuffix("-slim")
    if not shutil.which("apt-get"):
        raise FarmError(
            f"{name} cannot be pulled, and this host has no apt to bootstrap it.\nLoad it with `docker load`."
        )
    session.events.noticed(f"{name} cannot be pulled, so Debian {suite} is bootstrapped from packages under that name.")
    session.events.progressed(label, None, f"bootstrapping Debian {suite}")
    with tempfile.TemporaryDirectory(dir=session.run.folder) as folder:
        root = _unpacked_system(suite, Path(folder), session.log(label))
    files = {
        "Dockerfile": _DOCKERFILE.format(suite=suite).encode(),
        "install.sh": (IMAGES / "debian/install.sh").read_bytes(),
        "root.tar": root,
    }
    with engine_errors():
        engine.api.tag(build_image(engine, files, session, label), name)


def _unpacked_system(suite: str, folder: Path, log: Path) -> bytes:
    def run(*command: object) -> None:
        with log.open("ab") as output:
            words = [str(word) for word in command]
            if subprocess.run(words, cwd=folder, stdout=output, stderr=output, check=False).returncode:
                raise FarmError(
                    "Debian could not be bootstrapped.\nSet MODELFARM_DEBIAN_MIRROR to a mirror that works."
                )

    # A private package index: the host's may be absent, and is not ours to change.
    (folder / "lists/partial").mkdir(parents=True)
    apt = [
        "apt-get",
        "-qq",
        f"-oDir::State::Lists={folder}/lists",
        f"-oDir::Cache={folder}",
        "-oAPT::Sandbox::User=root",
    ]
    run("sh", "-c", '"$@" update; "$@" download mmdebstrap debian-archive-keyring', "sh", *apt)
    for package in folder.glob("*.deb"):
        run("dpkg-deb", "-x", package, "tools")
    options = [*site.apt_options(), 'Acquire::Check-Valid-Until "false";', 'APT::Sandbox::User "root";']
    if bundle := site.ca_bundle():
        options.append(f'Acquire::https::CaInfo "{bundle}";')
    run(
        folder / "tools/usr/bin/mmdebstrap",
        *("--mode=chrootless", "--variant=extract", "--include=?essential", "--include=apt"),
        *("--skip=check/chrootless", "--skip=output/dev", f"--keyring={folder / 'tools' / _KEYRING}"),
        *(f"--aptopt={option}" for option in options),
        *(f"--extract-hook={hook}" for hook in (_KEEP_PACKAGES, _FORGET_SITE)),
        *(suite, "root.tar", *filter(None, [site.debian_mirror()])),
    )
    return (folder / "root.tar").read_bytes()
