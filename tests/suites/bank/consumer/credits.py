"""Ways to handle a record that credits a wallet."""


def add(db, credit):
    db.execute("UPDATE wallets SET balance = balance + %s WHERE id = %s", [credit["amount"], credit["wallet"]])


def note(db, credit):
    db.execute("INSERT INTO subscriptions (email) VALUES (%s)", [credit["wallet"]])
    overwrite(db, credit)


def add_once(db, credit):
    if db.execute("INSERT INTO handled VALUES (%s) ON CONFLICT DO NOTHING", [credit["id"]]).rowcount:
        add(db, credit)


def add_unless_seen(db, credit):
    if not db.execute("SELECT FROM handled WHERE id = %s", [credit["id"]]).rowcount:
        db.execute("INSERT INTO handled VALUES (%s)", [credit["id"]])
        add(db, credit)


def add_once_per_position(db, credit):
    if db.execute("INSERT INTO handled VALUES (%s) ON CONFLICT DO NOTHING", [credit["position"]]).rowcount:
        add(db, credit)


def overwrite(db, credit):
    db.execute("UPDATE wallets SET balance = %s WHERE id = %s", [credit["amount"], credit["wallet"]])
