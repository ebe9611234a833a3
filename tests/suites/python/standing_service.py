"""A service that is up before the tests, and runs a statement whenever they notify it."""

import sys

import psycopg

with psycopg.connect(sys.argv[1], autocommit=True) as db:
    db.execute("LISTEN work")
    print("ready", flush=True)
    while True:
        list(db.notifies(stop_after=1))
        db.execute(sys.argv[2])
