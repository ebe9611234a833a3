# Runs a Postgres for the tests until standard input ends. Arguments: a port, a password, further
# options, and for a server that takes only TLS, the directory of the certificates.
# It prints its socket directory once it is ready.
set -eu
# Each run copies a database, which is much cheaper in memory. A tuned server may be measured, so it gets a real disk.
parent=/tmp
[ -z "$3" ] && [ "$(df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 { print $4 }')" -gt 6000000 ] 2>/dev/null && parent=/dev/shm
directory=$(mktemp -d $parent/cotenant-tests-XXXXXX)
bin=${COTENANT_POSTGRES_BIN:-$(dirname "$(command -v initdb)")}
as_owner=
if [ "$(id -u)" = 0 ]; then
  chown nobody "$directory"
  as_owner="setpriv --reuid=nobody --regid=$(id -g nobody) --clear-groups"
fi
cd "$directory"
trap '$as_owner "$bin/pg_ctl" -D data -m immediate stop >/dev/null 2>&1 || true; rm -rf "$directory"' EXIT
echo "$2" >password
# The suites connect for nearly every statement, and the usual 4,096 rounds are most of the cost of that. lib/pq
# takes no fewer than these.
rounds=
if "$bin/initdb" --help | grep -q -e --set; then rounds="--set scram_iterations=1000"; fi
$as_owner "$bin/initdb" $rounds -D data -U tester --pwfile=password -A scram-sha-256 -E UTF8 --no-locale --no-sync >/dev/null
if [ $# = 4 ]; then
  cp "$4/ca.pem" "$4/server.pem" "$4/server.key" data
  [ -z "$as_owner" ] || chown nobody data/*.pem data/*.key
  printf '%s\n' ssl=on "ssl_ca_file='ca.pem'" "ssl_cert_file='server.pem'" >>data/postgresql.conf
  printf '%s\n' 'hostssl all certified all cert' 'hostssl all all all scram-sha-256' >data/pg_hba.conf
fi
$as_owner "$bin/pg_ctl" -D data -l log -w -o "-p $1 -k $directory -h 127.0.0.1 -c fsync=off ${3:--c full_page_writes=off}" start >/dev/null </dev/null
echo "$directory"
read -r _ || true
