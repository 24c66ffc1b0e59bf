#!/bin/sh
# Install the packages in /debs without a network. Those in /debs/essential are already unpacked into an empty root.
set -eu
export DEBIAN_FRONTEND=noninteractive
if [ -d /debs/essential ]; then
    mkdir -p /var/lib/dpkg /etc/dpkg/dpkg.cfg.d /usr/sbin
    touch /var/lib/dpkg/status
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    # Manuals and test suites are slow to unpack, and no step reads them.
    printf '%s\n' force-unsafe-io 'path-exclude=/usr/share/man/*' 'path-exclude=/usr/share/locale/*' \
        'path-exclude=/usr/lib/libtorch-test/*' \
        'path-exclude=/usr/share/doc/*/html/*' 'path-exclude=/usr/share/doc/*/examples/*' >/etc/dpkg/dpkg.cfg.d/slim
    dpkg --force-depends --install /debs/essential/*.deb
fi
if ls /debs/*.deb >/dev/null 2>&1; then
    apt-get install -y -o Dpkg::Use-Pty=0 --no-install-recommends /debs/*.deb
fi
rm -r /debs
