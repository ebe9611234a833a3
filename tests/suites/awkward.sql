-- Every table here must take a foreign row while it is empty.
CREATE EXTENSION btree_gist;
CREATE EXTENSION citext;
CREATE TYPE mood AS ENUM ('sad', 'ok');
CREATE TYPE address AS (street text, number int);
CREATE DOMAIN year AS int CHECK (VALUE >= 1901 AND VALUE <= 2155);
CREATE DOMAIN email AS citext NOT NULL CHECK (VALUE ~ '^[^@\s]+@[^@\s]+\.[a-z]{2,}$');
CREATE DOMAIN work_email AS email CHECK (length(VALUE) < 200);

CREATE SCHEMA "Odd ""schema";
CREATE TABLE "Odd ""schema".tenants (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), code char(2) NOT NULL UNIQUE);
CREATE TABLE owners (
    tenant uuid REFERENCES "Odd ""schema".tenants,
    number smallint,
    contact work_email UNIQUE,
    PRIMARY KEY (tenant, number)
);
CREATE TABLE "a'; DROP TABLE owners; --" (
    tenant uuid NOT NULL REFERENCES "Odd ""schema".tenants,
    owner smallint NOT NULL,
    "the ""mood""" mood NOT NULL,
    born year NOT NULL,
    twice int GENERATED ALWAYS AS (born * 2) STORED,
    FOREIGN KEY (tenant, owner) REFERENCES owners
);
CREATE TABLE types (
    tags text[] NOT NULL CHECK (cardinality(tags) > 0),
    moods mood[] NOT NULL,
    span tstzrange NOT NULL CHECK (NOT isempty(span)),
    document jsonb NOT NULL CHECK (document ? 'version'),
    list jsonb NOT NULL CHECK (jsonb_typeof(list) = 'array'),
    digest bytea NOT NULL CHECK (octet_length(digest) = 32),
    price numeric(4, 2) NOT NULL CHECK (price > 10),
    share float8 NOT NULL CHECK (share > 0 AND share < 1),
    home address NOT NULL,
    host inet NOT NULL, area polygon NOT NULL, flags bit(3) NOT NULL, words tsvector NOT NULL, cost money NOT NULL
);

-- Cycles: immediate, deferred, within one table, through a shared tenant column, and below a child.
CREATE TABLE stores (id serial PRIMARY KEY, manager_id int NOT NULL UNIQUE);
CREATE TABLE staff (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, store_id int NOT NULL REFERENCES stores ON DELETE RESTRICT);
ALTER TABLE stores ADD FOREIGN KEY (manager_id) REFERENCES staff ON DELETE CASCADE;
CREATE TABLE shifts (staff_id int NOT NULL REFERENCES staff, store_id int NOT NULL REFERENCES stores);
CREATE TABLE documents (tenant uuid REFERENCES "Odd ""schema".tenants, id uuid, head uuid NOT NULL, PRIMARY KEY (tenant, id));
CREATE TABLE revisions (
    tenant uuid, id uuid, document uuid NOT NULL, PRIMARY KEY (tenant, id),
    FOREIGN KEY (tenant, document) REFERENCES documents DEFERRABLE INITIALLY DEFERRED
);
ALTER TABLE documents ADD FOREIGN KEY (tenant, head) REFERENCES revisions DEFERRABLE INITIALLY DEFERRED;
CREATE TABLE folders (id bigserial PRIMARY KEY, root_id bigint NOT NULL REFERENCES folders, parent_id bigint REFERENCES folders);

-- Keys.
CREATE TABLE logins (name text UNIQUE);
CREATE TABLE sessions (login text NOT NULL REFERENCES logins (name));
CREATE TABLE handles (handle text NOT NULL, folded text GENERATED ALWAYS AS (lower(handle)) STORED UNIQUE);
CREATE UNIQUE INDEX ON handles (upper(handle));
CREATE TABLE themes (is_default bool NOT NULL DEFAULT true);
CREATE UNIQUE INDEX ON themes (is_default) WHERE is_default;
CREATE TABLE bookings (room int NOT NULL, during tstzrange NOT NULL, EXCLUDE USING gist (room WITH =, during WITH &&));
CREATE TABLE seasons (
    starts date NOT NULL, ends date NOT NULL, CHECK (starts < ends),
    EXCLUDE USING gist (daterange(starts, ends) WITH &&)
);
CREATE TABLE singleton (id int PRIMARY KEY CHECK (id = 0));

-- Checks.
CREATE TABLE invoices (
    number text PRIMARY KEY CHECK (number ~ '^INV-\d{4}-[A-Z]{6}$'),
    link text NOT NULL CHECK (link LIKE 'https://%'),
    currency text NOT NULL CHECK (char_length(currency) = 3 AND currency = upper(currency)),
    net int NOT NULL, gross int NOT NULL, CHECK (gross > net),
    status text NOT NULL CHECK (status IN ('paid', 'open')),
    paid_at timestamptz, CHECK ((status = 'paid') = (paid_at IS NOT NULL)),
    issued_at timestamptz NOT NULL DEFAULT now(), due_at timestamptz NOT NULL, CHECK (due_at > issued_at)
);
CREATE TABLE attachments (
    invoice text REFERENCES invoices, folder bigint REFERENCES folders, CHECK (num_nonnulls(invoice, folder) = 1)
);

-- Partitions, none of them for today.
CREATE TABLE events (id bigserial, region text NOT NULL, at timestamptz NOT NULL DEFAULT now(), folder bigint NOT NULL REFERENCES folders,
    PRIMARY KEY (id, region, at)) PARTITION BY LIST (region);
CREATE TABLE events_eu PARTITION OF events FOR VALUES IN ('eu') PARTITION BY RANGE (at);
CREATE TABLE events_eu_2020 PARTITION OF events_eu FOR VALUES FROM ('2020-01-01') TO ('2021-01-01');
CREATE TABLE shards (id uuid PRIMARY KEY) PARTITION BY HASH (id);
CREATE TABLE shards_0 PARTITION OF shards FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE shards_1 PARTITION OF shards FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE shard_links (shard uuid NOT NULL REFERENCES shards ON DELETE CASCADE);
CREATE TABLE animals (id serial PRIMARY KEY);
CREATE TABLE cats (lives int NOT NULL CHECK (lives BETWEEN 1 AND 9)) INHERITS (animals);

-- A trigger on a table that cycles and partitions depend on.
CREATE TABLE audit (what text NOT NULL);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO audit VALUES (TG_OP); RETURN NULL; END $$;
CREATE TRIGGER audit AFTER INSERT OR DELETE ON folders FOR EACH ROW EXECUTE FUNCTION audit();
CREATE TRIGGER audit AFTER INSERT ON staff FOR EACH ROW EXECUTE FUNCTION audit();
