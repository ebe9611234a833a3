"""Each flawed test selects on a constant that another test uses too. Its sound twin has a constant of its own."""

import pytest
from psycopg.types.json import Jsonb

SCHEMA = """
CREATE TABLE IF NOT EXISTS parcels (id serial PRIMARY KEY, lane text, kind text, label jsonb, tags text[], route text,
                                    priority smallint NOT NULL DEFAULT 9)
"""


@pytest.fixture
def finds_only(db):
    """Adds a parcel, and expects a read to find that one and no other."""
    db.execute(SCHEMA)
    added = []

    def finds_only(column, value, condition=None, *parameters):
        added.extend(db.execute(f"INSERT INTO parcels ({column}) VALUES (%s) RETURNING id", [value]).fetchall())
        assert condition is None or db.execute(f"SELECT id FROM parcels {condition}", parameters).fetchall() == added

    yield finds_only
    for parcel in added:
        db.execute("DELETE FROM parcels WHERE id = %s", parcel)


def test_sound_sibling(finds_only):
    finds_only("lane", "main")
    finds_only("kind", "contested")
    finds_only("label", Jsonb({"to": {"zone": "north"}}))
    finds_only("tags", ["fragile"])
    finds_only("route", "/inland/7")


def test_flawed_column(finds_only):
    finds_only("lane", "main", "WHERE lane = %s", "main")


@pytest.mark.parametrize("case", [1, 2])
def test_sound_column(finds_only, case):
    finds_only("lane", "side", "WHERE lane = %s", "side")


def test_flawed_category(finds_only):
    finds_only("kind", "contested", "WHERE kind = 'contested'")


def test_sound_category(finds_only):
    finds_only("kind", "probe", "WHERE kind = 'probe'")


def test_flawed_json_path(finds_only):
    finds_only("label", Jsonb({"to": {"zone": "north"}}), "WHERE label -> 'to' ->> %s = %s", "zone", "north")


def test_sound_json_path(finds_only):
    finds_only("label", Jsonb({"to": {"zone": "south"}}), "WHERE label @> %s", Jsonb({"to": {"zone": "south"}}))


def test_flawed_member(finds_only):
    finds_only("tags", ["fragile"], "WHERE %s = ANY(tags)", "fragile")


def test_sound_member(finds_only):
    finds_only("tags", ["heavy"], "WHERE %s = ANY(tags)", "heavy")


def test_flawed_pattern(finds_only):
    finds_only("route", "/inland/8", "WHERE route LIKE %s", "/inland/%")


def test_sound_pattern(finds_only):
    finds_only("route", "/coast/8", "WHERE route LIKE %s", "/coast/%")


def test_flawed_sort_key(finds_only):
    finds_only("priority", 3, "ORDER BY priority LIMIT 1")
