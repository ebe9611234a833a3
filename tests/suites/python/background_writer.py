"""What a team might write to shake out shared state: rows for the tables and records for the topics, on a timer."""

import json
import os
import select
import sys
import uuid

import confluent_kafka as kafka
import psycopg
from topics import settings

ROWS = """
    WITH customer AS (INSERT INTO customers (email) VALUES (gen_random_uuid() || '@example.com') RETURNING id)
    INSERT INTO orders (customer_id, currency, total) SELECT id, 'USD', 1 FROM customer;
    INSERT INTO batch_lines (batch_id, sku) VALUES (gen_random_uuid(), 'noise');
    INSERT INTO staging VALUES (gen_random_uuid(), '{}');
    INSERT INTO jobs (queue) VALUES (gen_random_uuid());
    INSERT INTO order_views VALUES (gen_random_uuid());
    WITH task AS (INSERT INTO tasks (project_id, title) VALUES (gen_random_uuid(), 'noise') RETURNING id)
    INSERT INTO comments (task_id, body) SELECT id, 'noise' FROM task;
    INSERT INTO tickets (desk_id) VALUES (gen_random_uuid())
"""

producer = kafka.Producer(settings(**{"allow.auto.create.topics": False}))
with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        db.execute(ROWS)
        for topic in producer.list_topics().topics:
            if topic.startswith(os.environ["PREFIX"]):
                key = f"order-{uuid.uuid4()}"
                producer.produce(topic, json.dumps({"id": key, "attempts": 3}), key)
