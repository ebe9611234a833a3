"""Real decoders read every foreign record whole, and none passes for the test's own."""

import io
import json
import random
import uuid

import fastavro
import pytest
from google.protobuf import descriptor_pb2, message_factory
from topics import create, named, produce

AVRO = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "number", "type": "long"},
        {"name": "id", "type": "string"},
        {"name": "status", "type": {"type": "enum", "name": "Status", "symbols": ["NEW", "PAID"]}},
        {"name": "note", "type": ["null", "string"]},
    ],
}


def avro(order):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, AVRO, order)
    return out.getvalue()


def from_avro(data):
    source = io.BytesIO(data)
    order = fastavro.schemaless_reader(source, AVRO)
    assert source.read() == b""
    return order


def order_class():
    file = descriptor_pb2.FileDescriptorProto(name="order.proto", syntax="proto3")
    message, kind = file.message_type.add(name="Order"), descriptor_pb2.FieldDescriptorProto
    for number, name in enumerate(["number", "id", "status", "note"], start=1):
        message.field.add(name=name, number=number, type=kind.TYPE_INT64 if name == "number" else kind.TYPE_STRING)
    return message_factory.GetMessages([file])["Order"]


Order = order_class()


def protobuf(order):
    return Order(**order).SerializeToString()


def from_protobuf(data):
    message = Order.FromString(data)
    return {name: getattr(message, name) for name in ["number", "id", "status", "note"]}


def from_text(data):
    number, order_id, status, note = data.decode().split(",")
    return {"number": int(number), "id": order_id, "status": status, "note": note}


def framed(framing, encode, decode):
    def unframe(data):
        assert data.startswith(framing)
        return decode(data[len(framing) :])

    return lambda order: framing + encode(order), unframe


FORMATS = {
    "json": (json.dumps, json.loads),
    "text": (lambda order: ",".join(map(str, order.values())), from_text),
    "avro": (avro, from_avro),
    "confluent-avro": framed(b"\0\0\0\0\x2a", avro, from_avro),
    "protobuf": (protobuf, from_protobuf),
    "confluent-protobuf": framed(b"\0\0\0\0\x2a\0", protobuf, from_protobuf),
}


@pytest.mark.parametrize("identity", ["id", "number"])
@pytest.mark.parametrize("name", FORMATS)
def test_sound_filter_on_a_field(read, name, identity):
    """The id is random and the record has no key; or the number is a constant, and is the key too."""
    (encode, decode), topic = FORMATS[name], create(named(f"{name}.{identity}"))
    order = {"number": 4711, "id": "none", "status": "PAID", "note": "leave at the door"}
    if identity == "id":
        order.update(id=str(uuid.uuid4()), number=random.randrange(1, 30))
    reader = read(topic)
    offset = produce(topic, b"4711" if identity == "number" else None, encode(order))
    *foreign, own = [decode(record.value()) for record in reader.until(lambda record: record.offset() == offset)]
    assert own == order
    for other in foreign:
        assert other[identity] != order[identity]
        assert (other["status"], other["note"]) == (order["status"], order["note"])
