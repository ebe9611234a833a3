# Runs a Postgres for the tests until standard input ends. Arguments: a port and a password.
# It prints its socket directory once it is ready.
set -eu
directory=$(mktemp -d /tmp/cotenant-tests-XXXXXX)
bin=${COTENANT_POSTGRES_BIN:-$(dirname "$(command -v initdb)")}
as_owner=
if [ "$(id -u)" = 0 ]; then
  chown nobody "$directory"
  as_owner="setpriv --reuid=nobody --regid=$(id -g nobody) --clear-groups"
fi
cd "$directory"
trap '$as_owner "$bin/pg_ctl" -D data -m immediate stop >/dev/null 2>&1 || true; rm -rf "$directory"' EXIT
echo "$2" >password
$as_owner "$bin/initdb" -D data -U tester --pwfile=password -A scram-sha-256 -E UTF8 --no-locale --no-sync >/dev/null
$as_owner "$bin/pg_ctl" -D data -l log -w -o "-p $1 -k $directory -h 127.0.0.1 -c fsync=off" start >/dev/null </dev/null
echo "$directory"
read -r _ || true
