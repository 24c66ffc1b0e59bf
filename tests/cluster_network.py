"""Hosts in network namespaces, joined by a bridge in one more. They have no route to this machine, or beyond."""

import os
import shutil
import subprocess
import sys

from cluster_rig import Rig
from modelfarm.core.files import locked
from modelfarm.core.keys import digest_of
from modelfarm.core.paths import IMAGES, home
from modelfarm.runtimes.native.parts import PROVISION, provisioning_environment

HOSTS = {name: f"10.87.0.{n}" for n, name in enumerate(("scheduler", "s3", "w1", "w2", "w3", "driver", "second"), 1)}
SECRET = "madeUpForTheClusterTest"
_EMPTY_BUCKET = """
from modelfarm.cluster.bucket import Bucket
objects = Bucket("s3://farm/team").objects
for found in objects.list().collect():
    if "/" in found["path"]:
        objects.delete(found["path"])
"""


def seaweedfs():
    lock = IMAGES / "cluster/locks/seaweedfs.linux-64.lock"
    folder = home() / "environments" / f"seaweedfs-{digest_of(lock.read_text())[:12]}"
    with locked(folder.with_suffix(".lock")):
        if not (folder / "bin/weed").exists():
            subprocess.run([*PROVISION, "conda", lock, folder], env=provisioning_environment(), check=True)
    return folder / "bin/weed"


class Network(Rig):
    def __init__(self, folder):
        super().__init__(
            folder,
            MODELFARM_CERTIFICATES=folder / "tls",
            MODELFARM_SHARED_STORE="s3://farm/team",
            AWS_ENDPOINT_URL=f"http://{HOSTS['s3']}:8333",
            AWS_ALLOW_HTTP="true",
            AWS_ACCESS_KEY_ID="farm",
            AWS_SECRET_ACCESS_KEY=SECRET,
        )
        self._namespaces = {}

    def _ip(self, host, words):
        subprocess.run(["ip", "-netns", self._namespaces[host], *words.split()], check=True)

    def wire(self):
        for host in ("switch", *HOSTS):
            subprocess.run(["ip", "netns", "add", name := f"modelfarm-{os.getpid()}-{host}"], check=True)
            self._namespaces[host] = name
        self._ip("switch", "link add name farm up type bridge")
        for host, address in HOSTS.items():
            peer = f"peer name eth0 netns {self._namespaces[host]}"
            self._ip("switch", f"link add name to-{host} up master farm type veth {peer}")
            for words in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
                self._ip(host, words)

    def on(self, host):
        return ("ip", "netns", "exec", self._namespaces[host])

    def plug(self, host, is_in):
        """Out, its packets vanish without an error."""
        self._ip("switch", f"link set to-{host} {'master farm' if is_in else 'nomaster'}")

    def start_s3(self):
        (data := self.folder / "s3").mkdir(exist_ok=True)
        options = (
            f"-ip=127.0.0.1 -s3 -s3.ip.bind={HOSTS['s3']} -s3.port.iceberg=0 -master.telemetry=false "
            "-master.volumeSizeLimitMB=1024 -volume.max=0"
        )
        paths = (f"-dir={data}", f"-filer.localSocket={data}/f", f"-s3.localSocket={data}/s")
        self.s3 = self.start("s3", "-logtostderr", "server", *options.split(), *paths, program=[seaweedfs()])

    def python(self, host, code):
        return self.start(host, "-c", code, program=[sys.executable]).ran().ok().out

    def forget_results(self):
        self.python("driver", _EMPTY_BUCKET)
        for name in self.workers:
            for part in ("records", "files"):
                shutil.rmtree(self.folder / name / part, ignore_errors=True)

    def close(self):
        super().close()
        for name in self._namespaces.values():
            subprocess.run(["ip", "netns", "delete", name], check=True)
