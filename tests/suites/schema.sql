-- The database that the Postgres suites share. Its rows stand for the user's own data.
CREATE TABLE currencies (code char(3) PRIMARY KEY, digits int NOT NULL);
INSERT INTO currencies VALUES ('EUR', 2), ('JPY', 0), ('USD', 2);

CREATE TABLE customers (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    email text NOT NULL UNIQUE
);
INSERT INTO customers (email) VALUES ('first@example.com');

CREATE TABLE orders (
    id bigserial PRIMARY KEY,
    customer_id bigint NOT NULL REFERENCES customers ON DELETE CASCADE,
    currency char(3) NOT NULL REFERENCES currencies,
    total numeric(10, 2) NOT NULL CHECK (total > 0),
    created_at timestamptz NOT NULL DEFAULT now()
);
INSERT INTO orders (customer_id, currency, total) VALUES (1, 'USD', 12.50);

CREATE TABLE batch_lines (id bigserial PRIMARY KEY, batch_id uuid NOT NULL, sku text NOT NULL);

CREATE TABLE staging (source text NOT NULL, payload jsonb NOT NULL);

CREATE TABLE jobs (
    id serial PRIMARY KEY,
    queue varchar(40) NOT NULL,
    status text NOT NULL DEFAULT 'queued'
);
INSERT INTO jobs (queue, status) VALUES ('mail', 'done');

CREATE VIEW skus AS SELECT sku AS article FROM batch_lines;

CREATE FUNCTION lines_in(batch uuid) RETURNS bigint LANGUAGE sql
    AS 'SELECT count(*) FROM BATCH_LINES WHERE batch IS NULL OR batch_id = batch';

-- The read model of the timing suites. Their keys are random, so they leave their rows.
CREATE TABLE order_views (order_id text NOT NULL, step int NOT NULL DEFAULT 1);

CREATE TABLE tasks (
    id bigserial PRIMARY KEY,
    project_id uuid NOT NULL,
    title text NOT NULL,
    state text NOT NULL DEFAULT 'pending',
    attempts int NOT NULL DEFAULT 0,
    due_at timestamptz NOT NULL DEFAULT now()
);
CREATE VIEW stuck_tasks AS SELECT * FROM tasks WHERE state = 'failed' AND attempts >= 3;

-- No constraint ties it to `tasks`.
CREATE TABLE comments (id bigserial PRIMARY KEY, task_id bigint NOT NULL, body text NOT NULL);

CREATE TABLE tickets (id serial PRIMARY KEY, desk_id uuid NOT NULL);
