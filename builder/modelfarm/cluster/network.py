"""How Dask is addressed and secured. A worker runs what it is sent, so only loopback may go without mutual TLS."""

from __future__ import annotations

import ipaddress
import logging
import re
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import dask
from distributed import Security

from modelfarm.core.errors import UsageError

from .bucket import is_loopback
from .certificates import AUTHORITY, CERTIFICATE, KEY, NAMES, expiry

PORT = 8786
_MAKE = "Make them with `modelfarm certificates DIR`, copy that folder to each host, and pass --certificates DIR."
_SETTINGS = {
    "distributed.admin.low-level-log-length": 10,  # the scheduler would keep that many pieces of each build's logs
    "distributed.comm.timeouts.connect": "10s",
    "distributed.scheduler.work-stealing": False,  # the driver places each step
    "distributed.scheduler.no-workers-timeout": "10m",
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "1s",
    "distributed.diagnostics.nvml": False,
}


class WithoutWebServer:
    """Dask opens its status pages, with no TLS, even when the dashboard is off."""

    def start_http_server(self, *arguments: Any, **options: Any) -> None: ...


def configure_dask(log_level: int = logging.CRITICAL + 1) -> None:
    dask.config.set(_SETTINGS)
    for name in ("distributed", "distributed.client", "tornado", "tornado.application", "asyncio"):
        logging.getLogger(name).setLevel(log_level)


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    certificates: Path | None

    @property
    def protocol(self) -> str:
        return "tls" if self.certificates else "tcp"

    def __str__(self) -> str:
        return f"{self.protocol}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    def as_options(self) -> dict[str, Any]:
        """For a server of Dask's that listens here."""
        return {"host": self.host, "port": self.port, "protocol": self.protocol, "security": self.security()}

    def security(self) -> Security:
        if not (folder := self.certificates):
            return Security(require_encryption=False)
        if absent := [name for name in NAMES if not (folder / name).is_file()]:
            raise UsageError(f"{folder} has no {' or '.join(absent)}.\n{_MAKE}")
        own = {
            f"tls_{role}_{part}": str(folder / name)
            for role in ("client", "scheduler", "worker")
            for part, name in (("cert", CERTIFICATE), ("key", KEY))
        }
        security = Security(require_encryption=True, tls_ca_file=str(folder / AUTHORITY), **own)
        try:
            security.get_connection_args("client")
            ends = expiry(folder)
        except (ssl.SSLError, ValueError):
            raise UsageError(f"the files in {folder} are damaged, or are not one set.\n{_MAKE}") from None
        if ends < datetime.now(timezone.utc):
            raise UsageError(f"the certificate in {folder} expired on {ends:%Y-%m-%d}.\n{_MAKE}")
        return security


def _is_wildcard(host: str) -> bool:
    with suppress(OSError):
        return not any(socket.inet_aton(host))  # 0 is one too
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_unspecified
    return False


def endpoint(typed: str, certificates: Path | None, port: int = PORT) -> Endpoint:
    found = re.fullmatch(r"(?:(tls|tcp)://)?(?:([\w.-]+)|\[([0-9a-f:]+)\])(?::(\d{1,5}))?/?", typed.strip().lower())
    if not found or int(found[4] or 0) > 65535:
        raise UsageError(f"`{typed}` is not an address.\nWrite it as HOST:PORT, such as 127.0.0.1:{PORT}.")
    scheme, host = found[1], found[2] or found[3]
    if _is_wildcard(host):  # Dask would find its own address by routing towards a public server
        raise UsageError(f"{host} names no one interface.\nGive the address or name by which the others reach it.")
    if not certificates and (scheme == "tls" or not is_loopback(host)):
        raise UsageError(f"{typed} needs certificates: whoever reaches a worker can run anything on its host.\n{_MAKE}")
    if certificates and scheme == "tcp":
        raise UsageError(f"{typed} asks for no encryption, yet certificates are given.\nWrite it without tcp://.")
    return Endpoint(host, int(found[4] or port), certificates and certificates.expanduser().resolve())


def unreachable(scheduler: Endpoint, error: BaseException) -> str:
    causes = (error, error.__cause__, error.__context__)
    if any(isinstance(cause, ssl.SSLCertVerificationError) or "certificate" in str(cause) for cause in causes):
        return f"{scheduler} has the certificates of another farm.\nGive every host a copy of the same folder."
    return (
        f"no scheduler answers at {scheduler}, or it refused this machine.\n"
        "Start `modelfarm scheduler` there, and give both the same --certificates."
    )
