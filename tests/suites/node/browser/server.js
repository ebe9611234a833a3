// The web server of the Playwright suites. Only it talks to the database.
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";
import pg from "pg";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL, max: 6, connectionTimeoutMillis: 300 });
const count = async (sql, ...values) => (await pool.query(sql, values)).rowCount;
let compiled;

const routes = {
  add: (key) => count("INSERT INTO batch_lines (batch_id, sku) VALUES ($1, 'bolt')", key),
  remove: (key) => count("DELETE FROM batch_lines WHERE batch_id = $1", key),
  all: () => count("SELECT FROM batch_lines"),
  batch: (key) => count("SELECT FROM batch_lines WHERE batch_id = $1", key),
  order: (key) => void count("INSERT INTO order_views VALUES ($1)", key),
  view: (key) => count("SELECT FROM order_views WHERE order_id = $1", key),
  leaky: async () => (await (await pool.connect()).query("SELECT 1")).rowCount,
  // As a development server compiles a route when it is first asked for.
  lazy: () => (compiled ??= setTimeout(1500)).then(() => count("SELECT 1")),
};

createServer(async (request, response) => {
  const [, route, key] = request.url.split("/");
  const answer = await (async () => routes[route]?.(key))().catch((error) => error.message);
  response.setHeader("content-type", "text/plain").end(String(answer));
}).listen(process.env.PORT, "127.0.0.1");
