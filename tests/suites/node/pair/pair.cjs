// The basic pair with node-postgres, for whichever runner lends its `describe` and `it`.
const assert = require("node:assert");
const { randomUUID } = require("node:crypto");
const { Client } = require("pg");

async function ingestAndCount(count) {
  const db = new Client(process.env.DATABASE_URL);
  const batch = randomUUID();
  await db.connect();
  try {
    await db.query("INSERT INTO batch_lines (batch_id, sku) VALUES ($1, 'bolt'), ($1, 'nut')", [batch]);
    return Number((await count(db, batch)).rows[0].count);
  } finally {
    await db.query("DELETE FROM batch_lines WHERE batch_id = $1", [batch]);
    await db.end();
  }
}

module.exports = (describe, it) =>
  describe("ingest", () => {
    it("flawed count", async () => {
      assert.equal(await ingestAndCount((db) => db.query("SELECT count(*) FROM batch_lines")), 2);
    });
    it("sound count", async () => {
      const mine = (db, batch) => db.query("SELECT count(*) FROM batch_lines WHERE batch_id = $1", [batch]);
      assert.equal(await ingestAndCount(mine), 2);
    });
    it("sound offline", () => assert.ok(process.env.DATABASE_URL));
  });
