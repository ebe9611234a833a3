CREATE TABLE wallets (id uuid PRIMARY KEY, balance integer NOT NULL, version integer NOT NULL DEFAULT 0, gone_at date);
CREATE TABLE lines (id uuid PRIMARY KEY, quantity integer NOT NULL);
CREATE TABLE members (id serial PRIMARY KEY, email text NOT NULL);
CREATE UNIQUE INDEX ON members (lower(email));
CREATE TABLE subscriptions (id serial PRIMARY KEY, email text NOT NULL);
-- The same statements on one table would be one finding.
CREATE TABLE upserted (LIKE wallets INCLUDING ALL);
CREATE TABLE bulk (LIKE wallets INCLUDING ALL);
CREATE TABLE pairs (LIKE wallets INCLUDING ALL);
CREATE TABLE referrers (LIKE wallets INCLUDING ALL);
