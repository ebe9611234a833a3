//! The application's own races, and the faults that a user asks for.

mod consumers;
mod faults;
mod findings;
mod forms;
mod libraries;
mod no_rival;
mod safety;

use cotenant_tests::bank::SCHEMA;
use cotenant_tests::{Cotenant, Database};

const APPLICATION: &str = r#"
def deposit(db, key):
    [balance] = db.execute("SELECT balance FROM wallets WHERE id = %s", [key]).fetchone()
    db.execute("UPDATE wallets SET balance = %s WHERE id = %s", [balance + 5, key])

def _deposit(db, key):
    deposit(db, key)

def sign_up(db, email):
    if not db.execute("SELECT FROM members WHERE email = %s", [email]).rowcount:
        db.execute("INSERT INTO members (email) VALUES (%s)", [email])

def deposit_after_a_look(db, key):
    db.execute("SELECT balance FROM wallets WHERE id = %s", [key])
    db.execute("UPDATE wallets SET version = version + 1 WHERE id = %s", [key])
    deposit(db, key)

def deposit_under_a_lock_from(other, db, key):
    other.execute("SELECT pg_advisory_lock(1)")
    deposit(db, key)
    db.commit()
    other.execute("SELECT pg_advisory_unlock(1)")

def deposit_with_a_late_lock(db, key):
    [balance] = db.execute("SELECT balance FROM wallets WHERE id = %s", [key]).fetchone()
    db.execute("SELECT pg_advisory_xact_lock(1)")
    db.execute("UPDATE wallets SET balance = %s WHERE id = %s", [balance + 5, key])
    db.commit()
"#;
const WALLET: &str = "00000000-0000-0000-0000-000000000001";

fn with_a_wallet() -> Database<'static> {
    Database::new(&format!("{SCHEMA} INSERT INTO wallets VALUES ('{WALLET}', 100)"))
}

/// A pytest suite in which `deposit(db, KEY)` loses updates to a wallet that is older than the run.
fn depositing(database: &Database<'_>, tests: &str) -> Cotenant {
    let head = format!(
        "import os, pathlib, psycopg, pytest\nfrom app import deposit\nKEY = '{WALLET}'\n\
         @pytest.fixture\ndef db():\n    db = psycopg.connect(os.environ['DATABASE_URL'])\n    yield db\n    db.close()\n"
    );
    Cotenant::on(database).file("app.py", APPLICATION).file("test_it.py", &format!("{head}{tests}"))
}
