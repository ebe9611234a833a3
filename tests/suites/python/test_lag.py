"""Each flawed test gives the broker a moment after an acknowledgement, and then looks once."""

import select
import uuid

import confluent_kafka as kafka
import pytest
from confluent_kafka.admin import AdminClient
from shop import eventually
from topics import PATIENCE, Reader, create, named, settings

MOMENT = 0.5


def pause(seconds):
    """No hook reports it."""
    select.select([], [], [], seconds)


def once(is_so):
    pause(MOMENT)
    assert is_so()


def patiently(is_so):
    eventually(is_so, PATIENCE)


@pytest.fixture
def admin():
    return AdminClient(settings())


def created(admin, wait):
    topic = create(named(uuid.uuid4().hex))
    wait(lambda: topic in admin.list_topics(timeout=PATIENCE).topics)
    return topic


def deleted(admin, wait):
    topic = created(admin, patiently)
    admin.delete_topics([topic])[topic].result()
    wait(lambda: topic not in admin.list_topics(timeout=PATIENCE).topics)


def commit(topic):
    producer = kafka.Producer(settings(**{"transactional.id": uuid.uuid4().hex}))
    producer.init_transactions(PATIENCE)
    producer.list_topics(topic)
    producer.begin_transaction()
    producer.produce(topic, b"paid", partition=0)
    producer.commit_transaction(PATIENCE)


def committed(admin, wait):
    topic, onlooker = created(admin, patiently), kafka.Consumer(settings(**{"group.id": named("unused")}))
    commit(topic)
    wait(lambda: onlooker.get_watermark_offsets(kafka.TopicPartition(topic, 0), PATIENCE) == (0, 2))


def commit_seven(admin, meanwhile=lambda member, partition: None):
    partition, group = kafka.TopicPartition(created(admin, patiently), 0, 7), named(uuid.uuid4().hex)
    return commit_offset(group, partition, meanwhile)


def commit_offset(group, partition, meanwhile=lambda member, partition: None):
    producer = kafka.Producer(settings(**{"transactional.id": named(uuid.uuid4().hex)}))
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    member = kafka.Consumer(settings(**{"group.id": group}))
    producer.send_offsets_to_transaction([partition], member.consumer_group_metadata(), PATIENCE)
    meanwhile(member, partition)
    producer.commit_transaction(PATIENCE)
    return group, [kafka.TopicPartition(partition.topic, 0)]


def offsets(admin, group, partitions, **how):
    answer = admin.list_consumer_group_offsets([kafka.ConsumerGroupTopicPartitions(group, partitions)], **how)
    return [it.offset for it in answer[group].result().topic_partitions]


def consumed(admin, wait):
    question = commit_seven(admin)
    wait(lambda **how: offsets(admin, *question, **how) == [7])


def test_flawed_offsets(admin):
    consumed(admin, once)


def test_sound_offsets(admin):
    consumed(admin, patiently)


def test_sound_stable_offsets(admin):
    consumed(admin, lambda is_so: once(lambda: is_so(require_stable=True)))


def test_sound_list_of_all_offsets(admin):
    group, _ = commit_seven(admin)
    patiently(lambda: offsets(admin, group, None))
    assert offsets(admin, group, None) == [7]


def test_sound_plain_commit_meanwhile(admin):
    question = commit_seven(admin, lambda member, partition: member.commit(offsets=[partition], asynchronous=False))
    assert offsets(admin, *question) == [7]


def test_sound_deleted_group(admin):
    group, partitions = commit_seven(admin)
    patiently(lambda: offsets(admin, group, partitions, require_stable=True) == [7])
    commit_offset(group, kafka.TopicPartition(partitions[0].topic, 0, 9))
    patiently(lambda: admin.delete_consumer_groups([group])[group].exception() is None)
    assert offsets(admin, group, partitions) != [7]


def test_flawed_created(admin):
    created(admin, once)


def test_sound_created(admin):
    created(admin, patiently)


def test_flawed_deleted(admin):
    deleted(admin, once)


def test_sound_deleted(admin):
    deleted(admin, patiently)


def test_flawed_committed(admin):
    committed(admin, once)


def test_sound_committed(admin):
    committed(admin, patiently)


def test_sound_consumed(admin):
    reader = Reader(created(admin, patiently))
    commit(reader.topic)
    assert reader.next().value() == b"paid"


def test_sound_with_five_tries(admin):
    created(admin, lambda is_so: any(is_so() or pause(0.4) for _ in range(5)) or pytest.fail("no topic"))


def test_sound_but_brief():
    producer = kafka.Producer(settings())
    producer.produce(create(named(uuid.uuid4().hex)), b"paid")
    assert producer.flush(1.2) == 0
