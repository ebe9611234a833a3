"""Tests that read a topic from its start, ahead of others that leave records there."""

import json

import topics


def kinds_up_to(key):
    topic = topics.create(topics.named("ledger"))
    topics.produce(topic, key, json.dumps({"kind": "sale"}))
    return [json.loads(record.value())["kind"] for record in topics.Reader(topic, 0).until_key(key)]


def test_flawed():
    assert "refund" not in kinds_up_to(topics.new_key())


def test_sound():
    assert kinds_up_to(topics.new_key())[-1] == "sale"


def test_leaves_a_refund():
    topics.produce(topics.named("ledger"), topics.new_key(), json.dumps({"kind": "refund"}))


def test_leaves_a_sale():
    topics.produce(topics.named("ledger"), topics.new_key(), json.dumps({"kind": "sale"}))
