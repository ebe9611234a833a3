package postgres

import (
	"context"
	"crypto/rand"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
)

var ctx = context.Background()

// database is one test's connection. Whatever its methods create is removed when the test ends.
type database struct {
	t    *testing.T
	conn *pgx.Conn
}

func connect(t *testing.T) database {
	conn, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	db := database{t, conn}
	db.must(err)
	t.Cleanup(func() { db.must(conn.Close(ctx)) })
	return db
}

func (db database) must(err error) {
	db.t.Helper()
	if err != nil {
		db.t.Fatal(err)
	}
}

func (db database) exec(sql string, args ...any) {
	db.t.Helper()
	_, err := db.conn.Exec(ctx, sql, args...)
	db.must(err)
}

func (db database) number(sql string, args ...any) (number int64) {
	db.t.Helper()
	db.must(db.conn.QueryRow(ctx, sql, args...).Scan(&number))
	return number
}

func (db database) expect(want int64, sql string, args ...any) {
	db.t.Helper()
	if got := db.number(sql, args...); got != want {
		db.t.Fatalf("got %d, want %d", got, want)
	}
}

func (db database) begin(level pgx.TxIsoLevel) (rollBack func()) {
	tx, err := db.conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: level})
	db.must(err)
	return func() { db.must(tx.Rollback(ctx)) }
}

func (db database) ingest(skus ...string) (batchID [16]byte) {
	rand.Read(batchID[:])
	db.t.Cleanup(func() { db.exec("DELETE FROM batch_lines WHERE batch_id = $1", batchID) })
	var batch pgx.Batch
	for _, sku := range skus {
		batch.Queue("INSERT INTO batch_lines (batch_id, sku) VALUES ($1, $2)", batchID, sku)
	}
	db.must(db.conn.SendBatch(ctx, &batch).Close())
	return batchID
}

func (db database) stage(count int) {
	source := rand.Text()
	db.t.Cleanup(func() { db.exec("DELETE FROM staging WHERE source = $1", source) })
	rows := pgx.CopyFromSlice(count, func(line int) ([]any, error) {
		return []any{source, map[string]int{"line": line}}, nil
	})
	_, err := db.conn.CopyFrom(ctx, pgx.Identifier{"staging"}, []string{"source", "payload"}, rows)
	db.must(err)
}

func (db database) customer() int64 {
	id := db.number("INSERT INTO customers (email) VALUES ($1) RETURNING id", rand.Text()+"@example.com")
	db.t.Cleanup(func() { db.exec("DELETE FROM customers WHERE id = $1", id) })
	return id
}

func (db database) placeOrder(customer int64) int64 {
	return db.number("INSERT INTO orders (customer_id, currency, total) VALUES ($1, $2, $3) RETURNING id", customer, "EUR", 9.99)
}

func (db database) expectOneMoreOrder(customer int64, count string, args ...any) {
	db.t.Helper()
	before := db.number(count, args...)
	db.placeOrder(customer)
	db.expect(before+1, count, args...)
}

// enqueue uses a constant name, as many suites do: it keeps tests apart, though not runs.
func (db database) enqueue(statuses ...string) (queue string) {
	queue = db.t.Name()
	db.t.Cleanup(func() { db.exec("DELETE FROM jobs WHERE queue = $1", queue) })
	for _, status := range statuses {
		db.exec("INSERT INTO jobs (queue, status) VALUES ($1, $2)", queue, status)
	}
	return queue
}
