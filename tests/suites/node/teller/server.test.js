import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import pg from "pg";
import { afterAll, beforeAll, expect, test } from "vitest";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
const balanceOf = async (id) => (await pool.query("SELECT balance FROM wallets WHERE id = $1", [id])).rows[0].balance;
const server = createServer(async (request, response) => {
  const [, action, id, amount] = request.url.split("/");
  if (action === "get") return response.end(String(await balanceOf(id)));
  const balance = Number(amount) + (action === "add" ? await balanceOf(id) : 0);
  await pool.query("UPDATE wallets SET balance = $2 WHERE id = $1", [id, balance]);
  response.end(String(balance));
});

async function ask(...path) {
  return (await fetch(`http://127.0.0.1:${server.address().port}/${path.join("/")}`)).json();
}

async function addWallet() {
  return (await pool.query("INSERT INTO wallets VALUES ($1, 100) RETURNING id", [randomUUID()])).rows[0].id;
}

beforeAll(() => once(server.listen(0, "127.0.0.1"), "listening"));
afterAll(() => (server.close(), pool.end()));

test("unsuspected sum by the client", async () => {
  const id = await addWallet();
  expect(await ask("set", id, (await ask("get", id)) + 5)).toBe(105);
});

test("flawed sum by the handler", async () => {
  expect(await ask("add", await addWallet(), 5)).toBe(105);
});
