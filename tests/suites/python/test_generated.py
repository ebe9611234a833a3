"""TESTS sound tests, drawn from SEED. Each is correct beside any number of copies of this suite.

Run as a script, it prints their schema.
"""

import asyncio
import base64
import contextlib
import dataclasses
import hashlib
import ipaddress
import json
import os
import random
import re
import secrets
import uuid
import zlib

import psycopg
import pytest

CROCKFORD = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"


def drawn(alphabet, length):
    return "".join(secrets.choice(alphabet) for _ in range(length))


def with_check_digits(digits):
    return f"{digits}{int(digits) % 97:02}"


def signed(token):
    return json.dumps({"id": token, "signature": hashlib.md5(token.encode()).hexdigest()})


def matches(pattern):
    return lambda text: re.fullmatch(pattern, text)


# For each format, how to make a value, and how the application validates one.
FORMATS = {
    "uuid": (lambda: str(uuid.uuid4()), uuid.UUID),
    "hex": (lambda: secrets.token_hex(16), bytes.fromhex),
    "email": (lambda: f"user{secrets.token_hex(6)}@example.com", matches(r"\w+@\w+\.\w+")),
    "url": (lambda: f"https://example.com/{secrets.token_hex(6)}", matches(r"https://[\w.]+/\w+")),
    "prefixed": (lambda: f"ord_{secrets.token_hex(8)}", matches(r"ord_[0-9a-f]{16}")),
    "ulid": (lambda: "01" + drawn(CROCKFORD, 24), matches(f"[0-7][{CROCKFORD}]{{25}}")),
    "ip": (lambda: str(ipaddress.ip_address(secrets.randbits(31) + 2**30)), ipaddress.ip_address),
    "checked": (lambda: with_check_digits(drawn("123456789", 14)), lambda it: it == with_check_digits(it[:-2])),
    "packed": (
        lambda: base64.b64encode(zlib.compress(secrets.token_bytes(12))).decode(),
        lambda text: zlib.decompress(base64.b64decode(text)),
    ),
    "signed": (lambda: signed(secrets.token_hex(8)), lambda text: text == signed(json.loads(text)["id"])),
}


@dataclasses.dataclass
class Case:
    table: str
    format: str
    is_unique: bool
    driver: str
    isolation: str
    timeout_ms: int
    ending: str
    check: str

    def __str__(self):
        return f"{self.table}-{self.format}-{self.driver}-{self.check}"


def cases():
    rng = random.Random(int(os.environ.get("SEED", "0")))
    for number in range(int(os.environ.get("TESTS", "10"))):
        yield Case(
            table=f"items_{number}",
            format=rng.choice(list(FORMATS)),
            is_unique=rng.random() < 0.5,
            driver=rng.choice(["psycopg", "asyncpg", "pool"]),
            isolation=rng.choice(["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]),
            timeout_ms=rng.choice([0, 0, 2000, 10000]),
            ending=rng.choice(["rollback", "delete", "leave"]),
            check=rng.choices(list(CHECKS), [4, 3, 3, 3, 2, 1])[0],
        )


def schema(case):
    return f"""CREATE TABLE {case.table} (
        id bigserial PRIMARY KEY, code text NOT NULL {"UNIQUE" * case.is_unique}, batch uuid NOT NULL,
        status text NOT NULL DEFAULT 'new', amount int NOT NULL, created_at timestamptz NOT NULL DEFAULT now());"""


@contextlib.contextmanager
def connected(case):
    """Yields a function that runs a statement with %s for its parameters, and returns its rows as tuples."""
    url = os.environ["DATABASE_URL"]
    if case.driver == "psycopg":
        with psycopg.connect(url, autocommit=True) as db:
            yield lambda sql, *values: (lambda it: it.fetchall() if it.description else [])(db.execute(sql, values))
    elif case.driver == "pool":
        import sqlalchemy

        address = re.sub(r"^\w+", "postgresql+psycopg", url)
        engine = sqlalchemy.create_engine(address, pool_size=2, pool_pre_ping=True, isolation_level="AUTOCOMMIT")
        try:
            with engine.connect() as db:
                rows = lambda result: [tuple(row) for row in result] if result.returns_rows else []  # noqa: E731
                yield lambda sql, *values: rows(db.exec_driver_sql(sql, values))
        finally:
            engine.dispose()
    else:
        import asyncpg

        def numbered(sql):
            first, *pieces = sql.split("%s")
            return first + "".join(f"${number}{piece}" for number, piece in enumerate(pieces, 1))

        loop = asyncio.new_event_loop()
        db = loop.run_until_complete(asyncpg.connect(url, command_timeout=case.timeout_ms / 1000 or None))
        try:
            yield lambda sql, *values: [tuple(it) for it in loop.run_until_complete(db.fetch(numbered(sql), *values))]
        finally:
            loop.run_until_complete(db.close())
            loop.close()


def by_code(query, case, codes, batch):
    assert query(f"SELECT amount FROM {case.table} WHERE code = %s", codes[0]) == [(7,)]


def by_batch(query, case, codes, batch):
    assert query(f"SELECT count(*) FROM {case.table} WHERE batch = %s AND status = 'new'", batch) == [(2,)]


def own_page(query, case, codes, batch):
    assert query(f"SELECT code FROM {case.table} WHERE batch = %s ORDER BY amount LIMIT 1", batch) == [(codes[1],)]


def lower_bound(query, case, codes, batch):
    assert query(f"SELECT count(*) FROM {case.table} WHERE status = 'new'")[0][0] >= 2


def validated_listing(query, case, codes, batch):
    listed = [code for (code,) in query(f"SELECT code FROM {case.table}")]
    assert all(FORMATS[case.format][1](code) for code in listed) and set(codes) <= set(listed)


def balanced_books(query, case, codes, batch):
    assert query(f"SELECT sum(amount) FROM {case.table}") == [(0,)]


CHECKS = {it.__name__: it for it in [by_code, by_batch, own_page, lower_bound, validated_listing, balanced_books]}


@pytest.mark.parametrize("case", list(cases()), ids=str)
def test_sound(case):
    codes, batch = [FORMATS[case.format][0]() for _ in range(2)], uuid.uuid4()
    with connected(case) as query:
        query(f"SET statement_timeout = {case.timeout_ms}")
        query(f"BEGIN ISOLATION LEVEL {case.isolation}")
        insert = f"INSERT INTO {case.table} (code, batch, amount) VALUES (%s, %s, 7), (%s, %s, -7)"
        query(insert, codes[0], batch, codes[1], batch)
        if case.ending != "rollback":
            query("COMMIT")
        try:
            CHECKS[case.check](query, case, codes, batch)
        finally:
            if case.ending == "rollback":
                query("ROLLBACK")
            elif case.ending == "delete":
                query(f"DELETE FROM {case.table} WHERE batch = %s", batch)


if __name__ == "__main__":
    print(*map(schema, cases()))
