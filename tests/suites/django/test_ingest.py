import pytest
from ingest.models import Batch, Line


@pytest.fixture
def batch(db):
    created = Batch.objects.create(name="morning")
    Line.objects.bulk_create(Line(batch=created, sku=sku) for sku in ["bolt", "nut"])
    return created


def test_flawed_count(batch):
    assert Line.objects.count() == 2


def test_sound_count(batch):
    assert Line.objects.filter(batch__name="morning").count() == 2
