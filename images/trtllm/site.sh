# Sourced by the download stage: applies /site. These images are not Debian, so its apt settings stay out.
set -a
[ ! -f /site/env ] || . /site/env
[ ! -s /site/ca.pem ] || SSL_CERT_FILE=/site/ca.pem PIP_CERT=/site/ca.pem
set +a
