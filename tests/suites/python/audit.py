"""Prints what a topic really holds, as JSON: its records, and a group's commit and the end of each partition.

The arguments name the topic and then the group, if that has another name.
"""

import json
import sys

import confluent_kafka as kafka
from topics import PATIENCE, named, settings

topic = named(sys.argv[1])
group = named(sys.argv[-1])
consumer = kafka.Consumer(settings(**{"group.id": group, "enable.partition.eof": True, "enable.auto.commit": False}))
indexes = consumer.list_topics(topic, PATIENCE).topics[topic].partitions
partitions = [kafka.TopicPartition(topic, index, kafka.OFFSET_BEGINNING) for index in indexes]
consumer.assign(partitions)
records, unfinished = [], len(partitions)
while unfinished:
    record = consumer.poll(PATIENCE)
    if record.error():
        unfinished -= 1
    else:
        records.append({"value": record.value().decode(), "headers": [name for name, _ in record.headers() or []]})
ends = [consumer.get_watermark_offsets(partition, PATIENCE)[1] for partition in partitions]
commits = [partition.offset for partition in consumer.committed(partitions, PATIENCE)]
consumer.close()
print(json.dumps({"records": records, "ends": ends, "commits": commits}))
