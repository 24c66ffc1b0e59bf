"""Images on a real engine."""

import hashlib
import json
import subprocess
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from farm import modelfarm
from modelfarm.core.errors import FarmError
from modelfarm.core.events import Events
from modelfarm.core.paths import IMAGES
from modelfarm.driver.background import opening_session
from modelfarm.runtimes import site
from modelfarm.runtimes.docker import runtime as docker_runtime
from modelfarm.store.store import Store
from modelfarm.toolchains.recipe import Recipe, recipe_of
from modelfarm.toolchains.table import shipped_toolchains

DEFAULT = shipped_toolchains()["llamacpp-0.7.0"]


@pytest.fixture(scope="module", autouse=True)
def built(docker, farms):
    modelfarm("images", "build", "--runtime", "docker", "--store", farms["docker"].store).ok()


def in_image(image, script, *options):
    command = ["docker", "run", "--rm", *options, image, "sh", "-c", script]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_an_image_holds_exactly_its_locked_packages():
    script = "dpkg --print-architecture; dpkg-query -Wf '${Package} ${Version}\\n'"
    architecture, *installed = in_image(recipe_of(DEFAULT).tag, script, "--network=none").stdout.splitlines()
    locks = [(IMAGES / f"debian/locks/{name}.{architecture}.lock").read_text() for name in ("torch", "llamacpp")]
    assert sorted(installed) == sorted(" ".join(line.split()[:2]) for lock in locks for line in lock.splitlines()[1:])


def test_an_image_holds_no_site_settings(docker):
    tag = recipe_of(DEFAULT).tag
    apt = in_image(
        tag, "ls -d /site /recipe 2>/dev/null; cat /etc/apt/sources.list /etc/apt/apt.conf.d/9*", "--network=none"
    )
    assert all("No such file" in line for line in apt.stdout.splitlines())
    description = json.dumps([docker.engine.api.history(tag), docker.engine.api.inspect_image(tag)])
    assert not [text for text in ("/site", *site.mirrors().values()) if text in description]


def test_an_image_that_fails_its_self_check_gets_no_tag(docker, tmp_path, monkeypatch):
    toolchain = replace(DEFAULT, row={**DEFAULT.row, "expects": {"llama.cpp": "0.6.0"}})
    dockerfile = f"ARG BASE={recipe_of(DEFAULT).tag}\nFROM ${{BASE}}\n"
    monkeypatch.setattr(docker_runtime, "recipe_of", lambda _: Recipe(toolchain, {"Dockerfile": dockerfile.encode()}))
    with (
        opening_session(Store(tmp_path), docker, Events()) as session,
        pytest.raises(FarmError, match=r"is 0\.7\.0.*not 0\.6\.0"),
    ):
        docker.install(toolchain, session, "test")
    assert not docker.installed(toolchain)


def publish(folder, packages):
    """A Debian archive that holds only these (name, version, content)."""
    index = ""
    for name, version, content in packages:
        (folder / "pool").mkdir(parents=True, exist_ok=True)
        (folder / f"pool/{name}.deb").write_bytes(content)
        index += f"Package: {name}\nVersion: {version}\nArchitecture: all\nFilename: pool/{name}.deb\n"
        index += f"Size: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n\n"
    release = "Origin: Debian\nCodename: forky\nComponents: main\nDate: Thu, 01 Oct 2026 00:00:00 UTC\nSHA256:\n"
    for architecture in ("amd64", "arm64"):
        (path := folder / f"dists/forky/main/binary-{architecture}").mkdir(parents=True)
        (path / "Packages").write_text(index)
        release += f" {hashlib.sha256(index.encode()).hexdigest()} {len(index)} main/binary-{architecture}/Packages\n"
    (folder / "dists/forky/Release").write_text(release)


@pytest.mark.parametrize(("archived", "succeeds"), [(b"old", True), (b"tampered", False)])
def test_a_pin_that_has_left_the_mirror_comes_from_the_snapshot_archive(tmp_path, archived, succeeds):
    """Both archives are stand-ins on loopback; apt and the download script are real."""
    publish(tmp_path / "www/mirror", [("stays", "1", b"same"), ("moves", "2", b"new")])
    publish(tmp_path / "www/20261001T000000Z", [("moves", "1", archived)])
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "www"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    (tmp_path / "site").mkdir()
    (tmp_path / "site/env").write_text(f"DEBIAN_MIRROR={address}/mirror\n")
    (tmp_path / "site/ca.pem").write_text("unused")
    (tmp_path / "site/apt.conf").write_text(
        'Acquire::AllowInsecureRepositories "true"; APT::Get::AllowUnauthenticated "true";\n'
        f'Acquire::Snapshots::URI::Origin::Debian "{address}/@SNAPSHOTID@/";\n'
    )
    pins = "".join(
        f"{name} 1 {hashlib.sha256(content).hexdigest()}\n" for name, content in (("moves", b"old"), ("stays", b"same"))
    )
    (tmp_path / "lock").write_text(f"# snapshot 20261001T000000Z\n{pins}")
    script = "cp -r /scripts /recipe; cp /lock /recipe/x.$(dpkg --print-architecture).lock;"
    script += "sh /recipe/fetch.sh x && cat /out/debs/*.deb"
    mounts = {tmp_path / "site": "/site", tmp_path / "lock": "/lock", IMAGES / "debian": "/scripts"}
    done = in_image(
        recipe_of(DEFAULT).tag, script, "--network=host", *(f"--volume={a}:{b}:ro" for a, b in mounts.items())
    )
    server.shutdown()
    assert done.returncode == (not succeeds), done.stdout
    assert ("oldsame" if succeeds else "locked checksums: moves=1") in done.stdout
