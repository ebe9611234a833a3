# Runs a Kafka cluster for the tests until standard input ends. Arguments: the directory of its
# jars, that of the certificates, a port for the controller, then for each broker its ports for
# PLAINTEXT, PLAINTEXT as advertised, SASL_PLAINTEXT and SASL_SSL, joined by colons.
set -eu
jars=$1 certificates=$2 controller=$3
shift 3
directory=$(mktemp -d /tmp/cotenant-tests-XXXXXX)
cd "$directory"
cat "$certificates/server.key" "$certificates/server.pem" >keystore.pem
pids=
trap 'kill -s KILL $pids 2>/dev/null || true; wait; rm -rf "$directory"' EXIT
java="java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -Djava.io.tmpdir=."

id=0
for ports; do
  id=$((id + 1))
  IFS=: read -r plain advertised sasl tls <<END
$ports
END
  others=SASL_PLAINTEXT://127.0.0.1:$sasl,SASL_SSL://localhost:$tls
  roles=broker own=PLAINTEXT://127.0.0.1:$plain,$others
  [ $id != 1 ] || roles=broker,controller own=$own,CONTROLLER://127.0.0.1:$controller
  cat >$id.properties <<END
node.id=$id
process.roles=$roles
listeners=$own
advertised.listeners=PLAINTEXT://127.0.0.1:$advertised,$others
controller.quorum.voters=1@127.0.0.1:$controller
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256
listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_tester="sesame";
listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.sasl.enabled.mechanisms=SCRAM-SHA-256
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
ssl.keystore.type=PEM
ssl.keystore.location=keystore.pem
log.dirs=data$id
log.cleaner.dedupe.buffer.size=4194304
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
group.consumer.min.heartbeat.interval.ms=200
group.consumer.heartbeat.interval.ms=200
END
  $java -cp "$jars/*" kafka.tools.StorageTool format -t Y290ZW5hbnQtdGVzdHMhIQ -c $id.properties \
    --add-scram 'SCRAM-SHA-256=[name=tester,password=sesame]' >$id.log 2>&1 || { cat $id.log >&2; exit 1; }
  $java -cp "$jars/*" kafka.Kafka $id.properties >$id.log 2>&1 </dev/null &
  pids="$pids $!"
done

until [ "$(grep -l 'Kafka Server started' ./*.log | wc -l)" -eq $id ]; do
  for pid in $pids; do kill -s 0 "$pid" || { tail ./*.log >&2; exit 1; }; done
  sleep 0.1
done
echo ready
read -r _ || true
