import os
import uuid

import psycopg
import pytest
import topics
from shop import open_shop


@pytest.fixture
def db():
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as connection:
        yield connection


@pytest.fixture
def batch(db):
    batch_id = uuid.uuid4()
    yield batch_id
    db.execute("DELETE FROM batch_lines WHERE batch_id = %s", [batch_id])


@pytest.fixture
def customer(db):
    email = f"{uuid.uuid4()}@example.com"
    [customer_id] = db.execute("INSERT INTO customers (email) VALUES (%s) RETURNING id", [email]).fetchone()
    yield customer_id
    db.execute("DELETE FROM customers WHERE id = %s", [customer_id])


@pytest.fixture
def queue(db, request):
    """A constant, as many suites use: it keeps tests apart, though not runs."""
    name = request.node.name[-40:]
    yield name
    db.execute("DELETE FROM jobs WHERE queue = %s", [name])


@pytest.fixture
def source(db):
    name = f"import-{uuid.uuid4().hex}"
    yield name
    db.execute("DELETE FROM staging WHERE source = %s", [name])


@pytest.fixture
def read():
    """Opens a reader on a topic."""
    readers = []
    yield lambda *arguments: readers.append(topics.Reader(*arguments)) or readers[-1]
    for reader in readers:
        reader.consumer.close()


@pytest.fixture
def shop(db):
    with open_shop(db) as opened:
        yield opened


@pytest.fixture
def project(db):
    project_id = uuid.uuid4()
    yield project_id
    db.execute("DELETE FROM comments USING tasks WHERE tasks.id = task_id AND project_id = %s", [project_id])
    db.execute("DELETE FROM tasks WHERE project_id = %s", [project_id])
