package store

import (
	"crypto/rand"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
)

func connect(t *testing.T) *pgx.Conn {
	db, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close(ctx) })
	return db
}

func TestUnsuspectedLookByTheTest(t *testing.T) {
	db, email := connect(t), rand.Text()
	if has(db, "members", email) || add(db, "members", email) != nil || !has(db, "members", email) {
		t.Fatal("not added")
	}
}

func TestFlawedSubscribe(t *testing.T) {
	if err := subscribe(connect(t), rand.Text()); err != nil {
		t.Fatal(err)
	}
}
