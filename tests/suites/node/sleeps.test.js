// Each flawed test bets that a sleep is long enough. The sound ones wait for what they need.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import kafkajs from "kafkajs";
import pg from "pg";

const topic = `${process.env.PREFIX}.orders`;

async function eventually(isSo, budget) {
  const deadline = Date.now() + budget;
  while (!(await isSo())) {
    assert.ok(Date.now() < deadline, "gave up waiting");
    await setTimeout(20);
  }
}

// The application: one worker, with a read model in Postgres and another in memory.
async function open(t) {
  const [db, worker] = [new pg.Client(process.env.DATABASE_URL), new pg.Client(process.env.DATABASE_URL)];
  await Promise.all([db.connect(), worker.connect()]);
  const [order, memory, closers] = [randomUUID(), new Set(), [() => worker.query("SELECT 1")]];
  t.after(async () => {
    for (const close of [...closers, () => db.end(), () => worker.end()]) await close();
  });
  worker.on("notification", ({ payload }) => memory.add(payload));
  const project = (id = order) => worker.query("INSERT INTO order_views (order_id) VALUES ($1)", [id]);
  return {
    project,
    projected: async () => (await db.query("SELECT FROM order_views WHERE order_id = $1", [order])).rowCount === 1,
    remembers: () => memory.has(order),
    listen: () => worker.query("LISTEN orders"),
    notify: () => db.query("SELECT pg_notify('orders', $1)", [order]),
    async publishToProjector() {
      const kafka = new kafkajs.Kafka({ brokers: [process.env.KAFKA_BROKERS], logLevel: 0, retry: { initialRetryTime: 50, retries: 10 } });
      const [producer, consumer] = [kafka.producer(), kafka.consumer({ groupId: order, maxWaitTimeInMs: 100 })];
      closers.unshift(() => consumer.disconnect(), () => producer.disconnect());
      await producer.connect();
      // The producer creates the topic and waits for its leader, as the consumer does not.
      await producer.send({ topic, messages: [{ key: randomUUID(), value: "{}" }] });
      await consumer.subscribe({ topic });
      const positioned = new Promise((resolve) => consumer.on(consumer.events.FETCH, resolve));
      await consumer.run({ eachMessage: ({ message }) => project(message.key.toString()) });
      await positioned;
      await producer.send({ topic, messages: [{ key: order, value: "{}" }] });
    },
  };
}

describe("a worker", () => {
  test("flawed", async (t) => {
    const shop = await open(t);
    shop.project();
    await setTimeout(200);
    assert.ok(await shop.projected());
  });

  test("sound poll", async (t) => {
    const shop = await open(t);
    setTimeout(30).then(() => shop.project());
    await eventually(shop.projected, 400);
  });

  test("sound sleep after an awaited write", async (t) => {
    const shop = await open(t);
    await shop.project();
    await setTimeout(200);
    assert.ok(await shop.projected());
  });
});

test("flawed kafka into postgres", async (t) => {
  const shop = await open(t);
  await shop.publishToProjector();
  await setTimeout(500);
  assert.ok(await shop.projected());
});

test("sound kafka into postgres", async (t) => {
  const shop = await open(t);
  await shop.publishToProjector();
  await eventually(shop.projected, 5000);
});

test("flawed notify", async (t) => {
  const shop = await open(t);
  await shop.listen();
  await shop.notify();
  await setTimeout(200);
  assert.ok(shop.remembers());
});

test("flawed listen", async (t) => {
  const shop = await open(t);
  shop.listen();
  await setTimeout(200);
  await shop.notify();
  await eventually(shop.remembers, 1000);
});

test("sound listen and notify", async (t) => {
  const shop = await open(t);
  await shop.listen();
  await shop.notify();
  await eventually(shop.remembers, 5000);
});
