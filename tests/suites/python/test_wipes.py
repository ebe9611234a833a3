"""A test that empties a shared table is to blame when another fails, and that other is not."""

from test_tenancy import one, stage


def test_flawed_truncate(db, source):
    db.execute("TRUNCATE staging")
    assert one(db, "SELECT count(*) FROM staging WHERE source = %s", source) == 0


def test_flawed_delete_everything(db, source):
    db.execute("DELETE FROM staging")
    assert one(db, "SELECT count(*) FROM staging WHERE source = %s", source) == 0


def test_sound_victim(db, source):
    stage(db, source, [{"line": 1}])
    assert one(db, "SELECT count(*) FROM staging WHERE source = %s", source) == 1


def test_sound_truncate_that_is_rolled_back(db):
    with db.transaction(force_rollback=True):
        db.execute("TRUNCATE staging")
        assert one(db, "SELECT count(*) FROM staging WHERE source = 'any'") == 0


def test_sound_truncate_of_a_table_of_its_own(db):
    db.execute("CREATE TEMP TABLE staging AS SELECT 1")
    db.execute("TRUNCATE staging")
    assert one(db, "SELECT count(*) FROM staging") == 0
