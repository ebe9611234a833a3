package bank

import (
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
)

var commits = os.Getenv("ROLLS_BACK") == ""

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect runs a service on a new wallet's id, and compares what the query then gives.
func expect(service func(database, string) error, query string, wanted int) func(*testing.T) {
	return func(t *testing.T) {
		conn, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
		must(t, err)
		defer conn.Close(ctx)
		var db database = conn
		if !commits {
			tx, err := conn.Begin(ctx)
			must(t, err)
			defer tx.Rollback(ctx)
			db = tx
		}
		var id string
		var found int
		must(t, db.QueryRow(ctx, "INSERT INTO wallets VALUES (gen_random_uuid(), 100) RETURNING id").Scan(&id))
		must(t, service(db, id))
		must(t, db.QueryRow(ctx, query, id).Scan(&found))
		if found != wanted {
			t.Fatalf("found %d", found)
		}
	}
}

func addsFive(service func(database, string) error) func(*testing.T) {
	return expect(service, "SELECT balance FROM wallets WHERE id = $1", 105)
}

func addsOne(service func(database, string) error, table string) func(*testing.T) {
	return expect(service, "SELECT count(*) FROM "+table+" WHERE email = $1", 1)
}

func TestBank(t *testing.T) {
	t.Run("flawed deposit", addsFive(deposit))
	t.Run("flawed sign up", addsOne(signUp, "members"))
	t.Run("flawed subscribe", addsOne(subscribe, "subscriptions"))
	t.Run("sound for update", addsFive(depositForUpdate))
	t.Run("sound atomic", addsFive(depositAtomically))
	t.Run("sound version", addsFive(depositWithVersion))
	t.Run("sound advisory lock", addsFive(depositWithAdvisoryLock))
	t.Run("sound independent", addsFive(reset))
	t.Run("sound on conflict", addsOne(signUpOnConflict, "members"))
	t.Run("sound caught violation", addsOne(signUpCatching, "members"))
	if commits {
		t.Run("flawed serializable", addsFive(depositSerializably))
		t.Run("sound retry", addsFive(depositWithRetry))
	}
}
