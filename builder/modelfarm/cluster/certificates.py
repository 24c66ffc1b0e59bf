"""The certificates of one farm. Its authority's key is never written, so nobody can issue another."""

from __future__ import annotations

import os
import secrets
from datetime import datetime, timedelta, timezone
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

AUTHORITY, CERTIFICATE, KEY = NAMES = "ca.pem", "cert.pem", "key.pem"
_CLOCK_ERROR = timedelta(days=1)


def write_certificates(folder: Path, days: int) -> None:
    now, farm = datetime.now(timezone.utc), secrets.token_hex(4)
    keys = {role: ec.generate_private_key(ec.SECP256R1()) for role in ("authority", "member")}
    names = {role: x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"modelfarm {farm} {role}")]) for role in keys}

    def signed(role: str) -> bytes:
        period = now - _CLOCK_ERROR, now + timedelta(days)
        serial, public = x509.random_serial_number(), keys[role].public_key()
        return (
            x509.CertificateBuilder(names["authority"], names[role], public, serial, *period)
            .add_extension(x509.BasicConstraints(ca=role == "authority", path_length=None), critical=True)
            .sign(keys["authority"], hashes.SHA256())
            .public_bytes(serialization.Encoding.PEM)
        )

    key = keys["member"].private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    if not folder.exists():
        folder.mkdir(0o700, parents=True)
        (folder / ".gitignore").write_text("*\n")  # it is often made in a project's folder
    for name, content in ((AUTHORITY, signed("authority")), (CERTIFICATE, signed("member")), (KEY, key)):
        with open(folder / name, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(content)


def expiry(folder: Path) -> datetime:
    return x509.load_pem_x509_certificate((folder / CERTIFICATE).read_bytes()).not_valid_after_utc
