"""Suites that leave topics and groups behind, for the tests of the clean-up. The argument names the one to run."""

import contextlib
import os
import pathlib
import sys

import confluent_kafka as kafka
from confluent_kafka.admin import AdminClient
from topics import PATIENCE, Reader, create, named, new_key, produce, settings

# A consumer that is collected would leave its group.
consumers = []


def next_run():
    """The number of this run, from 1."""
    with pathlib.Path(os.environ["RUNS"]).open("a") as runs:
        runs.write(".")
        return runs.tell()


@contextlib.contextmanager
def past_the_proxy():
    proxy = os.environ["KAFKA_BROKERS"]
    # It is given backwards, or cotenant would rewrite it.
    os.environ["KAFKA_BROKERS"] = os.environ["OUTSIDE"][::-1]
    yield
    os.environ["KAFKA_BROKERS"] = proxy


def consumer_in(group, **config):
    config = {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False, **config}
    consumers.append(kafka.Consumer(settings(**config)))
    return consumers[-1]


def take(group, topic, **config):
    """Joins the group, and commits the next record. Returns the consumer and the record's key."""
    consumer = consumer_in(group, **config)
    consumer.subscribe([topic])
    while (record := consumer.poll(PATIENCE)).error():
        pass
    consumer.commit(record, asynchronous=False)
    return consumer, record.key()


def commit(group, topic, offset):
    consumer_in(group).commit(offsets=[kafka.TopicPartition(topic, 0, offset)], asynchronous=False)


def produce_in_a_transaction(topic):
    producer = kafka.Producer(settings(**{"transactional.id": topic}))
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    producer.produce(topic, "{}", new_key())
    producer.commit_transaction(PATIENCE)


def shared_round_trip():
    """Gives `flood` something to do."""
    reader, key = Reader(create(named("shared"))), new_key()
    produce(reader.topic, key)
    reader.until_key(key)


def new_names():
    """Two topics and two groups for each run. One consumer is killed."""
    run = next_run()
    shared_round_trip()
    created, automatic = create(named(f"created{run}"), 3), named(f"automatic{run}")
    produce(created, new_key(), **{"compression.type": "zstd"})
    produce(automatic, new_key())
    produce(automatic, new_key(), acks=0)
    take(named(f"killed{run}"), created)
    commit(named(f"assigned{run}"), automatic, 1)


def newer_protocols():
    run = next_run()
    shared_round_trip()
    topic = create(named(f"transactional{run}"))
    produce_in_a_transaction(topic)
    take(named(f"killed{run}"), topic, **{"group.protocol": "consumer"})
    take(named(f"static{run}"), topic, **{"group.protocol": "consumer", "group.instance.id": "one"})[0].close()
    take(named(f"classic{run}"), topic, **{"group.instance.id": "one"})[0].close()


def before():
    produce(create(named("before")), new_key())
    commit(named("before"), named("before"), 0)


def beside_someone_else():
    """The later runs use what was there before, and what someone else makes meanwhile."""
    run = next_run()
    shared_round_trip()
    if run != 2:
        return
    ours, read, awaited = (create(named(name)) for name in ("ours", "read", "awaited"))
    produce(read, new_key())
    for name in "ours", "joined", "committed":
        commit(named(name), named("before"), 0)
    with past_the_proxy():
        create(named("theirs"))
        produce(create(ours), new_key())
        commit(named("theirs"), read, 1)
        commit(named("committed"), named("before"), 1)
        take(named("joined"), named("before"), **{"session.timeout.ms": 290_000})
        waiting = consumer_in(named("waiting"), **{"session.timeout.ms": 290_000})
        waiting.subscribe([awaited])
        while not waiting.assignment():
            waiting.poll(0.1)
        take(named("theirs848"), named("before"), **{"group.protocol": "consumer"})[0].close()
    for name in "before", "theirs":
        produce(create(named(name)), new_key())
    for name in "before", "theirs", "theirs848":
        commit(named(name), named("before"), 1)


def constant_group():
    """It takes the next record for its own, so one that is left unread fails every run after."""
    topic, key = create(named("orders")), new_key()
    if next_run() == 2 and "MEDDLES" in os.environ:
        produce(topic, key)
        with past_the_proxy():
            produce(topic, b"theirs")
    produce(topic, key)
    consumer, taken = take(topic, topic)
    consumer.close()
    assert taken == key


def group_of_a_worker():
    """A worker that is stopped reads `jobs` under the group id that the suite reads `orders` with."""
    jobs = create(named("jobs"))
    if not os.path.exists(os.environ["RUNS"]):
        commit(named("orders"), jobs, 0)
    else:
        produce(jobs, new_key())
    constant_group()


def one_behind():
    """Each run leaves its last record for the next."""
    shared_round_trip()
    topic = create(named("orders"))
    produce(topic, new_key())
    commit(topic, topic, produce(topic, new_key()))


def show():
    """Prints the suite's topics, and then its groups."""
    admin = AdminClient(settings())
    groups = [group.group_id for group in admin.list_consumer_groups().result().valid]
    for names in admin.list_topics(timeout=PATIENCE).topics, groups:
        print(*sorted(name.removeprefix(named("")) for name in names if name.startswith(named(""))), end=";")


globals()[sys.argv[1]]()
sys.stdout.flush()
# As if it were killed: no consumer leaves its group.
os._exit(0)
