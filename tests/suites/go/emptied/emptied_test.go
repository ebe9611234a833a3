// A parent test empties the table, and its subtests count all of it.
package emptied

import (
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
)

func TestNotes(t *testing.T) {
	db, err := pgx.Connect(t.Context(), os.Getenv("DATABASE_URL"))
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close(t.Context())
	rows := func(t *testing.T, statement string) int64 {
		tag, err := db.Exec(t.Context(), statement)
		if err != nil {
			t.Fatal(err)
		}
		return tag.RowsAffected()
	}
	rows(t, "TRUNCATE notes")
	for before, name := range []string{"first", "second"} {
		t.Run(name, func(t *testing.T) {
			rows(t, "INSERT INTO notes (author_id) VALUES ('me')")
			if found := rows(t, "SELECT FROM notes"); found != int64(before+1) {
				t.Fatalf("found %d notes", found)
			}
		})
	}
}
