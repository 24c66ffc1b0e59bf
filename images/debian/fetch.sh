#!/bin/sh
# fetch.sh LOCK [--root]: download the packages of /recipe/LOCK.<architecture>.lock into /out/debs.
# With --root, also unpack the essential ones, so that /out can start an image FROM scratch.
set -eu
. /recipe/site.sh
lock=/recipe/$1.$(dpkg --print-architecture).lock
mkdir -p /out/debs
cd /out/debs

pins() { grep -v '^#' "$lock"; }
absent() {
    find . -name '*.deb' -exec sha256sum {} + >/tmp/present
    pins | awk 'FILENAME != "-" { present[$1]; next } !($3 in present) { print $1 "=" $2 }' /tmp/present -
}
download_offered() {
    absent >/tmp/absent
    # shellcheck disable=SC2046
    apt-cache "$@" madison $(cut -d= -f1 /tmp/absent) | awk '{ print $1 "=" $3 }' | sort -u | grep -Fxf /tmp/absent |
        xargs -r apt-get "$@" -o APT::Sandbox::User=root download
}

download_offered
if [ -n "$(absent)" ]; then
    snapshot=$(sed -n 's/^# snapshot //p' "$lock")
    echo "The mirror no longer has $(absent | wc -l) pinned packages: taking them from Debian's snapshot $snapshot."
    # The snapshot archive speaks HTTPS, and a slim base trusts no authority.
    [ -s /site/ca.pem ] || apt-get install -qq --no-install-recommends ca-certificates
    apt-get update -qq -o APT::Snapshot="$snapshot" || true
    download_offered -o APT::Snapshot="$snapshot"
fi
if [ -n "$(absent)" ]; then
    echo "Neither the mirror nor the snapshot archive has these packages with their locked checksums:" $(absent) >&2
    echo "Set MODELFARM_DEBIAN_MIRROR to a mirror that has them, or upgrade modelfarm for newer pins." >&2
    exit 1
fi

cp /recipe/install.sh .
if [ "${2:-}" = --root ]; then
    mkdir essential
    for name in $(pins | awk '$4 == "essential" { print $1 }'); do mv "$name"_*.deb essential; done
    for deb in essential/*.deb; do dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C /out; done
fi
