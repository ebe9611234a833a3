# Runs PgBouncer in transaction mode until standard input ends. Arguments: its port, the server's
# port, the password, how many server connections it may hold, and more settings for the databases.
set -eu
directory=$(mktemp -d /tmp/cotenant-tests-XXXXXX)
cd "$directory"
echo "\"tester\" \"$3\"" >users
cat >ini <<END
[databases]
* = host=127.0.0.1 port=$2 $5
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $1
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = $4
END
chmod -R a+rX .
if [ "$(id -u)" = 0 ]; then set -- "$1" --user=nobody; else set -- "$1" --quiet; fi
pgbouncer "$2" ini >log 2>&1 </dev/null &
trap 'kill $!; rm -rf "$directory"' EXIT
until pg_isready -q -h 127.0.0.1 -p "$1" -U tester; do kill -0 $!; done
echo ready
read -r _ || true
