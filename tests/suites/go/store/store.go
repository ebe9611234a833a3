// Package store has one race, and plain reads and writes that a test can put together like one.
package store

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
)

var ctx = context.Background()

func has(db *pgx.Conn, table, email string) bool {
	return db.QueryRow(ctx, "SELECT id FROM "+table+" WHERE email = $1", email).Scan(new(int)) == nil
}

func add(db *pgx.Conn, table, email string) error {
	_, err := db.Exec(ctx, "INSERT INTO "+table+" (email) VALUES ($1)", email)
	return err
}

func subscribe(db *pgx.Conn, email string) error {
	if has(db, "subscriptions", email) {
		return errors.New("taken")
	}
	return add(db, "subscriptions", email)
}
