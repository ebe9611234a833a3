# Runs a Kafka 2.7 and its ZooKeeper until standard input ends. Arguments: the directory of the jars, and a port for each.
set -eu
directory=$(mktemp -d /tmp/cotenant-tests-XXXXXX)
cd "$directory"
pids=
trap 'kill -s KILL $pids 2>/dev/null || true; wait; rm -rf "$directory"' EXIT
java="java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -Dzookeeper.admin.enableServer=false"

printf '%s\n' "clientPort=$3" clientPortAddress=127.0.0.1 dataDir=zookeeper >zookeeper.properties
cat >broker.properties <<END
listeners=PLAINTEXT://127.0.0.1:$2
zookeeper.connect=127.0.0.1:$3
log.dirs=data
log.cleaner.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
END
$java -cp "$1/*" org.apache.zookeeper.server.ZooKeeperServerMain zookeeper.properties >zookeeper.log 2>&1 </dev/null &
pids=$!
$java -cp "$1/*" kafka.Kafka broker.properties >broker.log 2>&1 </dev/null &
pids="$pids $!"
echo started
read -r _ || true
