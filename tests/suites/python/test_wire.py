"""The protocol's features, which must work through the proxy as they do without it."""

import concurrent.futures
import os

import psycopg
import pytest


def connect(**settings):
    return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True, **settings)


@pytest.mark.parametrize("protocol", ["3.0", "3.2"])
def test_cancel(db, protocol):
    with connect(max_protocol_version=protocol) as busy, concurrent.futures.ThreadPoolExecutor() as pool:
        agreed = 30002 if protocol == "3.2" and busy.info.server_version >= 180000 else 30000
        assert busy.pgconn.full_protocol_version == agreed
        sleeping = pool.submit(busy.execute, "SELECT pg_sleep(600), count(*) FROM batch_lines")
        is_asleep = "SELECT FROM pg_stat_activity WHERE pid = %s AND wait_event = 'PgSleep'"
        while db.execute(is_asleep, [busy.info.backend_pid]).rowcount == 0:
            assert not sleeping.done()
        busy.cancel_safe()
        with pytest.raises(psycopg.errors.QueryCanceled):
            sleeping.result()
        assert busy.execute("SELECT 1").fetchone() == (1,)


def test_notifications_arrive_while_idle_and_between_queries(db):
    with connect() as listener:
        listener.execute("LISTEN news")
        db.execute("NOTIFY news, 'one'")
        assert [notice.payload for notice in listener.notifies(stop_after=1)] == ["one"]
        db.execute("NOTIFY news, 'two'")
        listener.execute("SELECT count(*) FROM batch_lines")
        assert [notice.payload for notice in listener.notifies(stop_after=1)] == ["two"]


def test_copy_both_ways_and_after_a_failure(db):
    rows = [(number, "x" * (number % 500)) for number in range(20_000)]
    db.execute("CREATE TEMP TABLE copied (number int, padding text)")
    with pytest.raises(psycopg.errors.InvalidTextRepresentation), db.cursor().copy("COPY copied FROM STDIN") as copy:
        copy.write("not a number\t\n")
    with db.cursor().copy("COPY copied FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["int4", "text"])
        for row in rows:
            copy.write_row(row)
    with db.cursor().copy("COPY copied TO STDOUT") as copy:
        copy.set_types(["int4", "text"])
        assert sorted(copy.rows()) == rows
    assert db.execute("SELECT count(*) FROM copied, currencies").fetchone() == (60_000,)


def test_a_parameter_too_long_to_inspect(db):
    assert db.execute("SELECT length(%s::text) FROM currencies LIMIT 1", ["x" * 20_000_000]).fetchone() == (20_000_000,)


def test_latin1():
    with connect(client_encoding="LATIN1") as latin1:
        assert latin1.execute("SELECT 'é' FROM currencies LIMIT 1").fetchone() == ("é",)


def test_server_side_cursor(db):
    with db.transaction(), db.cursor("named") as cursor:
        cursor.execute("SELECT code FROM currencies ORDER BY code")
        assert cursor.fetchmany(2) == [("EUR",), ("JPY",)]


def test_the_proxy_leaves_no_trace_in_the_session(db):
    db.execute("SELECT count(*) FROM batch_lines WHERE id > %s", [0])
    assert db.execute("SELECT name FROM pg_prepared_statements").fetchall() == []


def test_a_wrong_password_is_the_servers_to_refuse():
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        connect(password="wrong")
