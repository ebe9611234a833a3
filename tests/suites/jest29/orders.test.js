// The basic pair and a sleep. It borrows node-postgres from the suite beside it.
/* global afterEach, beforeEach, describe, expect, it */
const { randomUUID } = require("node:crypto");
const { Pool } = require("../node/node_modules/pg");

let pool, key;
const count = async (sql, ...values) => (await pool.query(sql, values)).rowCount;
beforeEach(() => {
  pool = new Pool({ connectionString: process.env.DATABASE_URL });
  key = randomUUID();
});
afterEach(() => pool.end());

describe("ingest", () => {
  beforeEach(() => count("INSERT INTO batch_lines (batch_id, sku) VALUES ($1, 'bolt')", key));
  afterEach(() => count("DELETE FROM batch_lines WHERE batch_id = $1", key));

  it("flawed count", async () => expect(await count("SELECT FROM batch_lines")).toBe(1));
  it("sound count", async () => expect(await count("SELECT FROM batch_lines WHERE batch_id = $1", key)).toBe(1));
});

describe("projection", () => {
  const project = () => void count("INSERT INTO order_views VALUES ($1)", key);
  const views = () => count("SELECT FROM order_views WHERE order_id = $1", key);

  async function withNoViews(body) {
    expect(await views()).toBe(0);
    return await body();
  }

  it("flawed sleep", () =>
    withNoViews(async () => {
      project();
      await new Promise((resolve) => setTimeout(resolve, 400)); // the bet
      expect(await views()).toBe(1);
    }));
  it("sound poll", async () => {
    project();
    while (!(await views())) await new Promise((resolve) => setTimeout(resolve, 20));
  });
});
