"""Images from one engine to another. There is one engine here, so it is made to forget each image."""

import io
import os
import shutil
import socket
import subprocess
import tarfile
from contextlib import suppress
from dataclasses import replace

import pytest

from cluster_rig import soon
from modelfarm.cluster.bucket import Bucket
from modelfarm.cluster.images import SharingDockerRuntime, ThroughRegistry, ThroughStore
from modelfarm.cluster.shared import Shared
from modelfarm.core.events import Events
from modelfarm.driver.background import opening_session
from modelfarm.runtimes import protocol
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.store.store import Store
from modelfarm.toolchains.recipe import recipe_of
from modelfarm.toolchains.table import shipped_toolchains

pytestmark = pytest.mark.slow


@pytest.fixture(params=["store", "registry"])
def channel(request, tmp_path):
    if request.param == "store":
        yield ThroughStore(Shared(Bucket(str(tmp_path / "shared")), Events()))
        return
    if not shutil.which("docker-registry"):
        pytest.skip("needs Debian's docker-registry")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    storage = f"storage: {{filesystem: {{rootdirectory: {tmp_path / 'registry'}}}}}"
    (config := tmp_path / "registry.yml").write_text(f"version: 0.1\n{storage}\nhttp: {{addr: '{address}'}}")
    with (log := tmp_path / "registry.log").open("w") as output:
        server = subprocess.Popen(["docker-registry", "serve", config], stdout=output, stderr=output)
    soon(lambda: "listening on" in log.read_text())
    yield ThroughRegistry(f"{address}/farm")
    server.kill()
    server.wait()


@pytest.mark.parametrize("licence", [{}, {"licence": "NVIDIA's"}])
def test_an_image_is_built_once_unless_it_is_nvidias(docker, channel, licence, tmp_path, monkeypatch):
    """A one-file image stands in for a toolchain's gigabytes, and so cannot run its self-check."""
    reference, api, built, checked = shipped_toolchains()["reference"], docker.engine.api, [], []
    toolchain = replace(reference, row={**reference.row, **licence})
    recipe_of(toolchain).files["unique"] = os.urandom(16)

    def build(*_):
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
            tar.addfile(tarfile.TarInfo(os.urandom(8).hex()))
        built.append(api.import_image_from_data(archive.getvalue()).split('"')[3])
        return built[-1]

    def forget():
        for image in built:
            with suppress(OSError):
                api.remove_image(image, force=True)

    monkeypatch.setattr(DockerRuntime, "_new_image", build)
    monkeypatch.setattr(protocol, "self_check", lambda *arguments: checked.append(arguments))
    installed = []
    for host in ("one", "other"):
        runtime = SharingDockerRuntime(channel)
        assert not runtime.installed(toolchain)
        try:
            with opening_session(Store(tmp_path / host), runtime, Events()) as session:
                runtime.install(toolchain, session, "install")
            installed.append(runtime.installed(toolchain))
        finally:
            forget()
    assert (len(built), len(checked)) == (2 if licence else 1, 2)
    assert installed == [built[0], built[-1]]
