// Each flawed test assumes that it owns a table. Its sound twin makes the same point without.
package postgres

import (
	"testing"

	"github.com/jackc/pgx/v5"
)

func TestFlawedBlanketCount(t *testing.T) {
	db := connect(t)
	db.ingest("bolt", "nut")
	db.expect(2, "SELECT count(*) FROM batch_lines")
}

func TestSoundBlanketCount(t *testing.T) {
	db := connect(t)
	batch := db.ingest("bolt", "nut")
	db.expect(2, "SELECT count(*) FROM batch_lines WHERE batch_id = $1", batch)
}

func TestFlawedTruncateInsertCount(t *testing.T) {
	db := connect(t)
	db.exec("TRUNCATE staging")
	db.stage(2)
	db.expect(2, "SELECT count(*) FROM staging")
}

func TestSoundTruncateInsertCount(t *testing.T) {
	db := connect(t)
	// The lock that TRUNCATE takes lasts as long as the transaction.
	defer db.begin(pgx.ReadCommitted)()
	db.exec("TRUNCATE staging")
	db.stage(2)
	db.expect(2, "SELECT count(*) FROM staging")
}

func TestFlawedDelta(t *testing.T) {
	db := connect(t)
	db.expectOneMoreOrder(db.customer(), "SELECT count(*) FROM orders")
}

func TestSoundDelta(t *testing.T) {
	db := connect(t)
	customer := db.customer()
	db.expectOneMoreOrder(customer, "SELECT count(*) FROM orders WHERE customer_id = $1", customer)
}

func TestFlawedNewestRow(t *testing.T) {
	db := connect(t)
	order := db.placeOrder(db.customer())
	db.expect(order, "SELECT id FROM orders ORDER BY id DESC LIMIT 1")
}

func TestSoundNewestRow(t *testing.T) {
	db := connect(t)
	customer := db.customer()
	order := db.placeOrder(customer)
	db.expect(order, "SELECT id FROM orders WHERE customer_id = $1 ORDER BY id DESC LIMIT 1", customer)
}

func TestCountByStatus(t *testing.T) {
	t.Run("flawed", func(t *testing.T) {
		db := connect(t)
		db.enqueue("done", "done", "done", "pending")
		db.expect(1, "SELECT count(*) FROM jobs WHERE status = ANY($1)", []string{"pending"})
	})
	t.Run("sound", func(t *testing.T) {
		db := connect(t)
		queue := db.enqueue("done", "done", "done", "pending")
		db.expect(1, "SELECT count(*) FROM jobs WHERE status = ANY($1) AND queue = $2", []string{"pending"}, queue)
	})
}

func TestFlawedRolledBackDelta(t *testing.T) {
	db := connect(t)
	customer := db.customer()
	defer db.begin(pgx.ReadCommitted)()
	db.expectOneMoreOrder(customer, "SELECT count(*) FROM orders")
}

func TestSoundRolledBackDelta(t *testing.T) {
	db := connect(t)
	customer := db.customer()
	defer db.begin(pgx.ReadCommitted)()
	db.expectOneMoreOrder(customer, "SELECT count(*) FROM orders WHERE customer_id = $1", customer)
}

func TestSoundSnapshot(t *testing.T) {
	db := connect(t)
	customer := db.customer()
	defer db.begin(pgx.RepeatableRead)()
	db.expectOneMoreOrder(customer, "SELECT count(*) FROM orders")
}

func TestSoundTableLock(t *testing.T) {
	db := connect(t)
	customer := db.customer()
	defer db.begin(pgx.ReadCommitted)()
	db.exec("LOCK TABLE orders IN EXCLUSIVE MODE")
	db.expectOneMoreOrder(customer, "SELECT count(*) FROM orders")
}

func TestSoundLowerBound(t *testing.T) {
	db := connect(t)
	db.ingest("bolt", "nut")
	if lines := db.number("SELECT count(*) FROM batch_lines"); lines < 2 {
		t.Fatalf("got %d, want at least 2", lines)
	}
}

func TestSoundReferenceData(t *testing.T) {
	connect(t).expect(3, "SELECT count(*) FROM currencies")
}
