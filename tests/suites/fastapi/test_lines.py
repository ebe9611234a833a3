import uuid

import pytest
from fastapi.testclient import TestClient
from shop_api import app

client = TestClient(app)


@pytest.fixture
def batch():
    batch = str(uuid.uuid4())
    client.put(f"/batches/{batch}")
    yield batch
    client.delete(f"/batches/{batch}")


def test_flawed_list(batch):
    assert client.get("/lines").json() == [batch]


def test_sound_list(batch):
    assert batch in client.get("/lines").json()
