"""Races and guards in less usual words. The connection commits each statement."""

from uuid import uuid4


def balance_of(db, key, table="wallets"):
    return db.execute(f"SELECT balance FROM {table} WHERE id = %s", [key]).fetchone()[0]


def set_balance(db, key, balance, table="wallets"):
    db.execute(f"UPDATE {table} SET balance = %s WHERE id = %s", [balance, key])


def edit(db, key, balance):
    balance_of(db, key)
    set_balance(db, key, balance)


def save_unless_deleted(db, key):
    write = "UPDATE wallets SET gone_at = %s, balance = %s WHERE gone_at IS NULL AND id = %s"
    db.execute(write, [None, balance_of(db, key) + 5, key])


def upsert(db, key):
    write = "INSERT INTO upserted (id, balance) VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET balance = "
    db.execute(write + "excluded.balance", [key, balance_of(db, key, "upserted") + 5])


def upsert_a_sum(db, key):
    balance_of(db, key, "upserted")
    write = "INSERT INTO upserted (id, balance) VALUES (%s, 5) ON CONFLICT (id) DO UPDATE SET balance = "
    db.execute(write + "upserted.balance + excluded.balance", [key])


def update_in_bulk(db, key):
    write = "UPDATE bulk SET balance = (CASE WHEN (id = %s) THEN %s WHEN id = %s THEN 1 END)::int WHERE id IN (%s, %s)"
    db.execute(write, [key, balance_of(db, key, "bulk") + 5, other := uuid4(), key, other])


def transfer(db, changes):
    balances = {key: balance_of(db, key, "pairs") for key in sorted(changes)}
    for key, balance in balances.items():
        set_balance(db, key, balance + changes[key], "pairs")


def open_with_a_bonus(db):
    db.execute("INSERT INTO wallets VALUES (%s, 100)", [key := uuid4()])
    set_balance(db, key, balance_of(db, key) + 5)
    return key


def open_and_reward(db, referrer):
    db.execute("INSERT INTO referrers (id, balance) VALUES (%s, 100)", [uuid4()])
    set_balance(db, referrer, balance_of(db, referrer, "referrers") + 5, "referrers")


def add_to_line(db, key, checks_first):
    with db.transaction():
        [version] = db.execute("SELECT version FROM wallets WHERE id = %s", [key]).fetchone()
        [quantity] = db.execute("SELECT quantity FROM lines WHERE id = %s", [key]).fetchone()
        check = ("UPDATE wallets SET version = %s WHERE id = %s AND version = %s", [version + 1, key, version])
        write = ("UPDATE lines SET quantity = %s WHERE id = %s", [quantity + 1, key])
        for statement in [check, write] if checks_first else [write, check]:
            if not db.execute(*statement).rowcount:
                raise RuntimeError("stale")


def deposit_if_newer(db, key):
    [balance, version] = db.execute("SELECT balance, version FROM wallets WHERE id = %s", [key]).fetchone()
    write = "UPDATE wallets SET balance = %s, version = %s WHERE id = %s AND version < %s"
    db.execute(write, [balance + 5, version + 1, key, version + 1])


def deposit_and_then_check(db, key):
    with db.transaction():
        [balance, version] = db.execute("SELECT balance, version FROM wallets WHERE id = %s", [key]).fetchone()
        write = "UPDATE wallets SET balance = %s, version = version + 1 WHERE id = %s RETURNING version"
        if db.execute(write, [balance + 5, key]).fetchone() != (version + 1,):
            raise RuntimeError("stale")


def sign_up(db, email):
    if not db.execute("SELECT FROM members WHERE upper(email::text) = upper(%s)", [email]).rowcount:
        db.execute("INSERT INTO members (email) VALUES (%s)", [email.lower()])


def subscribe_with_no_index(db, email):
    if not db.execute("SELECT FROM subscriptions WHERE email = %s", [email]).rowcount:
        db.execute("INSERT INTO subscriptions (email) VALUES (%s) ON CONFLICT DO NOTHING", [email])


def open_in_a_snapshot(db):
    with db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        db.execute("INSERT INTO wallets VALUES (%s, 100)", [key := uuid4()])
        set_balance(db, key, 105)
    return key
