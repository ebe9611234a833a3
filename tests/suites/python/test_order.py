"""Each flawed test expects an order that its query does not ask for."""

import pytest
from test_reads import add_task, column

TITLES = ["first", "second", "third"]


@pytest.fixture
def titles(db, project):
    """Lists the titles of three tasks, which one transaction gave the same time."""
    with db.transaction():
        for title in TITLES:
            add_task(db, project, title)
    return lambda select, rest="": [
        row[0] for row in db.execute(f"SELECT {select} FROM tasks t WHERE project_id = %s {rest}", [project])
    ]


def test_flawed_no_order(titles):
    assert titles("title") == TITLES


def test_sound_no_order(titles):
    assert sorted(titles("title")) == TITLES


def test_flawed_ties(titles):
    assert titles("title, t.*", "ORDER BY t.due_at") == TITLES


def test_sound_ties(titles):
    assert titles("title, due_at, id", "ORDER BY due_at, id") == TITLES


def test_sound_order_by_a_column_that_is_not_shown(titles):
    assert titles("title", "ORDER BY id") == TITLES


def test_flawed_ties_on_a_column_that_is_not_shown(titles):
    assert titles("title", "ORDER BY due_at DESC") == TITLES


def test_flawed_page(titles):
    assert titles("title", "LIMIT 1 OFFSET 2") == ["third"]


def test_sound_pages_cover_everything(titles):
    assert sorted(titles("DISTINCT title", "LIMIT 2") + titles("DISTINCT title", "LIMIT 2 OFFSET 2")) == TITLES


def test_flawed_next_to_lock(titles):
    assert titles("title", "ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED") == ["first"]


def test_sound_sorted_page(titles):
    assert titles("title", "ORDER BY id LIMIT 1 OFFSET 2") == ["third"]


def test_sound_view_that_sorts(db, project, titles):
    db.execute("CREATE TEMP VIEW sorted AS SELECT * FROM tasks ORDER BY id")
    db.execute("CREATE TEMP VIEW on_sorted AS SELECT * FROM sorted")
    for view in ["sorted", "on_sorted"]:
        assert column(db, f"SELECT title FROM {view} WHERE project_id = %s", project) == TITLES


def test_sound_function_that_returns_rows(db, project, titles):
    sql = "SELECT unnest(%s::text[]) FROM tasks WHERE project_id = %s AND title = 'first'"
    assert column(db, sql, TITLES, project) == TITLES


def test_sound_returning(db, project):
    sql = "INSERT INTO tasks (project_id, title) SELECT %s, unnest(%s::text[]) RETURNING title"
    assert column(db, sql, project, TITLES) == TITLES


def test_sound_result_that_is_too_large_to_reorder(db, project, titles):
    sql = "SELECT title || repeat('.', 4000000) FROM tasks WHERE project_id = %s"
    assert sorted(text.rstrip(".") for text in column(db, sql, project)) == TITLES
