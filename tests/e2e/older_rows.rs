//! In place, the rows that were there before a run are neither lost nor changed.

use cotenant_tests::{Cotenant, Database};

#[test]
fn an_old_row_that_a_trigger_points_at_a_foreign_one_is_kept() {
    for (key, old) in [("name text PRIMARY KEY", "'shop'"), ("id serial PRIMARY KEY", "1"), ("name text", "'shop'")] {
        let database = Database::new(&format!(
            "CREATE TABLE orders (id serial PRIMARY KEY, ref text NOT NULL, paid bool NOT NULL DEFAULT false);
            CREATE TABLE summary ({key}, total int, last_paid int REFERENCES orders ON DELETE SET NULL);
            INSERT INTO summary VALUES ({old}, 1000, NULL);
            CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                UPDATE summary SET last_paid = new.id;
                IF NOT FOUND THEN INSERT INTO summary VALUES ({old}, 0, new.id); END IF;
                RETURN NULL;
            END $$;
            CREATE TRIGGER note AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION note()"
        ));
        Cotenant::on(&database).shell("run", r#"sql "UPDATE orders SET paid = true""#).says("SOME LEFT");
        assert_eq!(database.sql("SELECT total FROM summary"), "1000");
    }
}

#[test]
fn new_rows_that_a_trigger_adds_beside_old_ones_are_removed() {
    let database = Database::new(
        "CREATE TABLE orders (id serial PRIMARY KEY, ref text NOT NULL, paid bool NOT NULL DEFAULT false);
        CREATE TABLE payments (what text, paid int REFERENCES orders);
        INSERT INTO payments VALUES ('old', NULL);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO payments VALUES ('new', new.id); RETURN NULL;
        END $$;
        CREATE TRIGGER note AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION note()",
    );
    Cotenant::on(&database).shell("run", r#"sql "UPDATE orders SET paid = true""#).says("none left");
    assert_eq!(database.sql("SELECT what FROM payments"), "old");
}
