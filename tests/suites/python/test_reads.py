"""Reads that only the right foreign row upsets."""

import pytest
from test_tenancy import one, place_order


def add_task(db, project, title="write it", state="pending"):
    sql = "INSERT INTO tasks (project_id, title, state) VALUES (%s, %s, %s) RETURNING id"
    return one(db, sql, project, title, state)


def column(db, sql, *parameters):
    return [row[0] for row in db.execute(sql, parameters)]


def test_flawed_filtered_view(db, project):
    add_task(db, project)
    assert column(db, "SELECT id FROM stuck_tasks") == []


def test_sound_filtered_view(db, project):
    add_task(db, project)
    assert column(db, "SELECT id FROM stuck_tasks WHERE project_id = %s", project) == []


ON_FAILED_TASKS = "SELECT count(*) FROM comments c JOIN tasks t ON t.id = c.task_id WHERE t.state = ANY(%s)"


def comment(db, task):
    db.execute("INSERT INTO comments (task_id, body) VALUES (%s, 'why?')", [task])


def test_flawed_join(db, project):
    comment(db, add_task(db, project))
    assert one(db, ON_FAILED_TASKS, ["failed", "dead"]) == 0


def test_sound_join(db, project):
    comment(db, add_task(db, project))
    assert one(db, f"{ON_FAILED_TASKS} AND t.project_id = %s", ["failed", "dead"], project) == 0


def test_sound_no_comment_is_an_orphan(db, project):
    comment(db, add_task(db, project))
    assert one(db, "SELECT count(*) FROM comments c WHERE NOT EXISTS (SELECT FROM tasks t WHERE t.id = c.task_id)") == 0


OVERDUE = "WITH late AS (SELECT * FROM tasks WHERE due_at < now() - interval '2 days') SELECT count(*) FROM late"


def test_flawed_cte(db, project):
    add_task(db, project)
    assert one(db, OVERDUE) == 0


def test_sound_cte(db, project):
    add_task(db, project)
    assert one(db, f"{OVERDUE} WHERE project_id = %s", project) == 0


def take(db, scope, *parameters):
    """What a worker does: it takes the ten oldest."""
    batch = f"SELECT id FROM tasks WHERE state = 'pending' AND {scope} ORDER BY id LIMIT 10 FOR UPDATE SKIP LOCKED"
    return column(db, f"UPDATE tasks SET state = 'running' WHERE id IN ({batch}) RETURNING id", *parameters)


def test_flawed_my_job_is_in_the_next_batch(db, project):
    assert add_task(db, project) in take(db, "true")


def test_sound_my_job_is_in_the_next_batch(db, project):
    assert add_task(db, project) in take(db, "project_id = %s", project)


def test_sound_working_until_my_job_is_taken(db, project):
    task = add_task(db, project)
    while task not in (taken := take(db, "true")):
        assert taken


ORDERS = ["due_at", "title", "attempts DESC"]


@pytest.mark.parametrize("order", ORDERS)
def test_flawed_among_the_first_five(db, project, order):
    assert add_task(db, project, "Aardvark") in column(db, f"SELECT id FROM tasks ORDER BY {order} LIMIT %s", 5)


@pytest.mark.parametrize("order", ORDERS)
def test_sound_among_the_first_five(db, project, order):
    sql = f"SELECT id FROM tasks WHERE project_id = %s ORDER BY {order} LIMIT 5"
    assert add_task(db, project, "Aardvark") in column(db, sql, project)


def test_flawed_among_the_newest_thousand(db, customer):
    assert place_order(db, customer) in column(db, "SELECT id FROM orders ORDER BY created_at DESC LIMIT 1000")


def test_sound_paging_by_offset(db, customer):
    order, offset = place_order(db, customer), 0
    while order not in (page := column(db, "SELECT id FROM orders ORDER BY id DESC LIMIT 50 OFFSET %s", offset)):
        assert page
        offset += 50


def failed_in_snapshot(db, scope, *parameters):
    db.execute("SET default_transaction_isolation = 'repeatable read'")
    with db.transaction():
        db.execute("SELECT 1")
        return one(db, f"SELECT count(*) FROM tasks WHERE state = 'discarded' AND {scope}", *parameters)


def test_flawed_snapshot_by_default(db):
    assert failed_in_snapshot(db, "true") == 0


def test_sound_snapshot_by_default(db, project):
    assert failed_in_snapshot(db, "project_id = %s", project) == 0


def test_sound_table_that_is_not_yet_committed(db):
    with db.transaction(force_rollback=True):
        db.execute("DROP TABLE tickets")
        db.execute("CREATE TABLE tickets (id int)")
        assert one(db, "SELECT count(*) FROM tickets") == 0
