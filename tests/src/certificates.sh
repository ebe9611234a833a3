# Makes certificates, prints their directory, and keeps it until standard input ends.
set -eu
directory=$(mktemp -d /tmp/cotenant-tests-XXXXXX)
trap 'rm -rf "$directory"' EXIT
cd "$directory"
make() {
  name=$1 subject=$2
  shift 2
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj "/CN=$subject" \
    -keyout "$name.key" -out "$name.pem" "$@" 2>/dev/null
}
signed='-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE'
make ca authority
make stranger stranger
make server server $signed -addext subjectAltName=DNS:localhost,IP:127.0.0.1
make client certified $signed
echo "$directory"
read -r _ || true
