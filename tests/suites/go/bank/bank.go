// Package bank has races, each beside its fixes.
package bank

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var ctx = context.Background()

// database is a connection or a transaction.
type database interface {
	Begin(context.Context) (pgx.Tx, error)
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
	QueryRow(context.Context, string, ...any) pgx.Row
}

const readWallet = "SELECT balance, version FROM wallets WHERE id = $1"

func change(db database, id, read string, write func(balance, version int) (pgconn.CommandTag, error)) error {
	var balance, version int
	if err := db.QueryRow(ctx, read, id).Scan(&balance, &version); err != nil {
		return err
	}
	tag, err := write(balance, version)
	if err == nil && tag.RowsAffected() == 0 {
		return change(db, id, read, write)
	}
	return err
}

func addFive(db database, id, read string) error {
	return change(db, id, read, func(balance, _ int) (pgconn.CommandTag, error) {
		return db.Exec(ctx, "UPDATE wallets SET balance = $2 WHERE id = $1", id, balance+5)
	})
}

func hasCode(err error, code string) bool {
	var failure *pgconn.PgError
	return errors.As(err, &failure) && failure.Code == code
}

func deposit(db database, id string) error {
	return addFive(db, id, readWallet)
}

func depositForUpdate(db database, id string) error {
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error { return addFive(tx, id, readWallet+" FOR UPDATE") })
}

func depositAtomically(db database, id string) error {
	return change(db, id, readWallet, func(int, int) (pgconn.CommandTag, error) {
		return db.Exec(ctx, "UPDATE wallets SET balance = balance + 5 WHERE id = $1", id)
	})
}

func depositWithVersion(db database, id string) error {
	const write = "UPDATE wallets SET balance = $2, version = version + 1 WHERE id = $1 AND version = $3"
	return change(db, id, readWallet, func(balance, version int) (pgconn.CommandTag, error) {
		return db.Exec(ctx, write, id, balance+5, version)
	})
}

func depositWithAdvisoryLock(db database, id string) error {
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock(hashtext($1))", id); err != nil {
			return err
		}
		return deposit(tx, id)
	})
}

func reset(db database, id string) error {
	return change(db, id, readWallet, func(int, int) (pgconn.CommandTag, error) {
		return db.Exec(ctx, "UPDATE wallets SET balance = $2 WHERE id = $1", id, 105)
	})
}

func depositSerializably(db database, id string) error {
	options := pgx.TxOptions{IsoLevel: pgx.Serializable}
	return pgx.BeginTxFunc(ctx, db.(*pgx.Conn), options, func(tx pgx.Tx) error { return deposit(tx, id) })
}

func depositWithRetry(db database, id string) error {
	if err := depositSerializably(db, id); !hasCode(err, "40001") {
		return err
	}
	return depositWithRetry(db, id)
}

func addIfAbsent(db database, table, email, ending string) error {
	err := db.QueryRow(ctx, "SELECT id FROM "+table+" WHERE email = $1", email).Scan(new(int))
	if errors.Is(err, pgx.ErrNoRows) {
		_, err = db.Exec(ctx, "INSERT INTO "+table+" (email) VALUES ($1)"+ending, email)
	}
	return err
}

func signUp(db database, email string) error {
	return addIfAbsent(db, "members", email, "")
}

func subscribe(db database, email string) error {
	return addIfAbsent(db, "subscriptions", email, "")
}

func signUpOnConflict(db database, email string) error {
	return addIfAbsent(db, "members", email, " ON CONFLICT DO NOTHING")
}

func signUpCatching(db database, email string) error {
	if err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error { return signUp(tx, email) }); !hasCode(err, "23505") {
		return err
	}
	return nil
}
