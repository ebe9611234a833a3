CREATE TABLE wallets (id uuid PRIMARY KEY, balance integer NOT NULL, version integer NOT NULL DEFAULT 0);
CREATE TABLE versioned_wallets (LIKE wallets INCLUDING ALL);
CREATE TABLE members (id serial PRIMARY KEY, email text NOT NULL UNIQUE);
CREATE TABLE subscriptions (id serial PRIMARY KEY, email text NOT NULL);
CREATE TABLE handled (id text PRIMARY KEY);
