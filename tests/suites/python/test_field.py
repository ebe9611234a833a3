"""Assumptions that have made the suites of real projects flaky."""

import uuid

import pytest
from test_reads import add_task, column
from test_tenancy import one, place_order, stage

TROUBLE = "SELECT count(*) FROM tasks WHERE (state IN ('dead', 'failed') OR (state = 'running' AND attempts > 5))"


def test_flawed_no_job_has_failed_anywhere(db, project):
    add_task(db, project, state="done")
    assert one(db, TROUBLE) == 0


def test_sound_no_job_has_failed_anywhere(db, project):
    add_task(db, project, state="done")
    assert one(db, f"{TROUBLE} AND project_id = %s", project) == 0


def revenue_grows_by_my_order(db, customer, scope, *parameters):
    revenue = f"SELECT coalesce(sum(total), 0) * 100 FROM orders WHERE {scope}"
    before = one(db, revenue, *parameters)
    place_order(db, customer)
    assert one(db, revenue, *parameters) - before == 999


def test_flawed_the_whole_change_is_mine(db, customer):
    revenue_grows_by_my_order(db, customer, "true")


def test_sound_the_whole_change_is_mine(db, customer):
    revenue_grows_by_my_order(db, customer, "customer_id = %s", customer)


def purge_leaves_nothing(db, source, scope, *parameters):
    stage(db, source, [{"line": 1}])
    with db.transaction(force_rollback=True):
        db.execute(f"DELETE FROM staging WHERE {scope}", parameters)
        assert one(db, f"SELECT count(*) FROM staging WHERE {scope}", *parameters) == 0


def test_flawed_delete_then_count(db, source):
    purge_leaves_nothing(db, source, "true")


def test_sound_delete_then_count(db, source):
    purge_leaves_nothing(db, source, "source = %s", source)


def test_flawed_on_the_first_page(db, project):
    assert add_task(db, project) in column(db, "SELECT id FROM tasks ORDER BY due_at DESC, id DESC LIMIT %s", 200)


def test_sound_on_the_first_page(db, project):
    page = "SELECT id FROM tasks WHERE project_id = %s ORDER BY due_at DESC, id DESC LIMIT %s"
    assert add_task(db, project) in column(db, page, project, 200)


@pytest.fixture
def desk(db):
    desk_id = uuid.uuid4()
    yield desk_id
    db.execute("DELETE FROM tickets WHERE desk_id = %s", [desk_id])


def open_ticket(db, desk):
    return one(db, "INSERT INTO tickets (id, desk_id) VALUES (DEFAULT, %s) RETURNING id", desk)


def test_flawed_ids_start_at_one(db, desk):
    db.execute("TRUNCATE tickets RESTART IDENTITY")
    open_ticket(db, desk)
    assert one(db, "SELECT desk_id FROM tickets WHERE id = 1") == desk


def test_sound_ids_start_at_one(db, desk):
    assert one(db, "SELECT desk_id FROM tickets WHERE id = %s", open_ticket(db, desk)) == desk
