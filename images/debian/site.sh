# Sourced by download stages: applies /site, then reads the package index.
set -a
[ ! -f /site/env ] || . /site/env
if [ -s /site/ca.pem ]; then
    SSL_CERT_FILE=/site/ca.pem PIP_CERT=/site/ca.pem GIT_SSL_CAINFO=/site/ca.pem
    echo 'Acquire::https::CaInfo "/site/ca.pem";' >/etc/apt/apt.conf.d/91ca
fi
DEBIAN_FRONTEND=noninteractive
set +a

# An old index is harmless, since all that enters an image is checked against a lock, and a snapshot's is always old.
echo 'Acquire::Check-Valid-Until "false"; Acquire::Languages "none"; Acquire::Retries "3";' >/etc/apt/apt.conf.d/90index
[ ! -f /site/apt.conf ] || cp /site/apt.conf /etc/apt/apt.conf.d/92site
if [ -n "${DEBIAN_MIRROR:-}" ]; then
    rm -f /etc/apt/sources.list.d/*
    keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    echo "deb [signed-by=$keyring] $DEBIAN_MIRROR $(. /etc/os-release && echo "$VERSION_CODENAME") main" >/etc/apt/sources.list
fi
apt-get update -qq --error-on=any
