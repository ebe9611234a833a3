// The basic pair, through database/sql: with lib/pq alone, and with sqlx on top.
package databasesql

import (
	"os"
	"testing"

	"github.com/jmoiron/sqlx"
	_ "github.com/lib/pq"
)

func ingest(t *testing.T) (db *sqlx.DB, batch string) {
	t.Setenv("PGSSLMODE", "disable")
	db = sqlx.MustConnect("postgres", os.Getenv("DATABASE_URL"))
	if err := db.Get(&batch, "SELECT gen_random_uuid()"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		db.MustExec("DELETE FROM batch_lines WHERE batch_id = $1", batch)
		db.Close()
	})
	db.MustExec("INSERT INTO batch_lines (batch_id, sku) VALUES ($1, 'bolt'), ($1, 'nut')", batch)
	return db, batch
}

func expectTwo(t *testing.T, count int, err error) {
	t.Helper()
	if err != nil || count != 2 {
		t.Fatalf("got %d and %v, want 2", count, err)
	}
}

func TestFlawedPq(t *testing.T) {
	db, _ := ingest(t)
	var count int
	err := db.DB.QueryRow("SELECT count(*) FROM batch_lines").Scan(&count)
	expectTwo(t, count, err)
}

func TestSoundPq(t *testing.T) {
	db, batch := ingest(t)
	var count int
	err := db.DB.QueryRow("SELECT count(*) FROM batch_lines WHERE batch_id = $1", batch).Scan(&count)
	expectTwo(t, count, err)
}

func TestFlawedSqlx(t *testing.T) {
	db, _ := ingest(t)
	var skus []string
	err := db.Select(&skus, "SELECT sku FROM batch_lines")
	expectTwo(t, len(skus), err)
}

func TestSoundSqlx(t *testing.T) {
	db, batch := ingest(t)
	var skus []string
	err := db.Select(&skus, db.Rebind("SELECT sku FROM batch_lines WHERE batch_id = ?"), batch)
	expectTwo(t, len(skus), err)
}
