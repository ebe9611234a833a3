// Each flawed test assumes that it owns a topic. The sound ones make the same points without.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { after, before, test } from "node:test";
import kafkajs from "kafkajs";

const PATIENCE = 30_000;
const kafka = new kafkajs.Kafka({
  brokers: [process.env.KAFKA_BROKERS],
  logLevel: kafkajs.logLevel.NOTHING,
  retry: { initialRetryTime: 50, retries: 10 },
});
const admin = kafka.admin();
const producer = kafka.producer();
const dlq = `${process.env.PREFIX}.dlq`;
const create = (topic) => admin.createTopics({ topics: [{ topic }], waitForLeaders: false });
const newKey = () => `order-${randomUUID()}`;

before(async () => {
  await Promise.all([admin.connect(), producer.connect()]);
  await create(dlq);
  // The producer waits for the new topic's leader, as the admin client does not.
  await park(dlq, newKey());
});
after(() => Promise.all([admin.disconnect(), producer.disconnect()]));

async function park(topic, key) {
  const messages = [{ key, value: JSON.stringify({ id: key, attempts: 3 }) }];
  const [{ baseOffset }] = await producer.send({ topic, messages });
  return { key, offset: Number(baseOffset) };
}

async function endOf(topic) {
  return Number((await admin.fetchTopicOffsets(topic))[0].high);
}

async function readFrom(t, topic, offset) {
  const [records, arrivals] = [[], new EventEmitter()];
  const consumer = kafka.consumer({ groupId: randomUUID(), maxWaitTimeInMs: 200 });
  t.after(() => consumer.disconnect());
  await consumer.subscribe({ topic });
  await consumer.run({
    eachMessage: async ({ message }) => {
      records.push({ key: message.key.toString(), offset: Number(message.offset) });
      arrivals.emit("record");
    },
  });
  consumer.seek({ topic, partition: 0, offset: String(offset) });

  async function next(timeout = PATIENCE) {
    if (records.length === 0) {
      await once(arrivals, "record", { signal: AbortSignal.timeout(timeout) }).catch(() => {});
    }
    return records.shift();
  }
  async function until(isLast) {
    const record = await next();
    return isLast(record) ? [record.key] : [record.key, ...(await until(isLast))];
  }
  async function drain(quiet) {
    const keys = [(await next()).key];
    const deadline = Date.now() + 3000;
    for (let record; (record = await next(quiet)); keys.push(record.key)) {
      assert.ok(Date.now() < deadline, "still draining");
    }
    return keys;
  }
  return { next, until, drain };
}

test("flawed drain until idle", async (t) => {
  const start = await endOf(dlq);
  const { key } = await park(dlq, newKey());
  assert.ok((await (await readFrom(t, dlq, start)).drain(1000)).includes(key));
});

test("flawed first record is mine", async (t) => {
  const start = await endOf(dlq);
  const { key } = await park(dlq, newKey());
  assert.equal((await (await readFrom(t, dlq, start)).next()).key, key);
});

test("flawed count since I started", async (t) => {
  const [start, keys] = [await endOf(dlq), [newKey(), newKey(), newKey()]];
  for (const key of keys) await park(dlq, key);
  const seen = await (await readFrom(t, dlq, start)).until((record) => record.key === keys[2]);
  assert.equal(seen.length, 3);
});

test("sound filter on my key", async (t) => {
  const [start, keys] = [await endOf(dlq), ["constant-1", "constant-2"]];
  for (const key of keys) await park(dlq, key);
  const seen = await (await readFrom(t, dlq, start)).until((record) => record.key === keys[1]);
  assert.deepEqual(seen.filter((key) => keys.includes(key)), keys);
});

test("sound seek to my offset", async (t) => {
  const mine = await park(dlq, newKey());
  assert.deepEqual(await (await readFrom(t, dlq, mine.offset)).next(), mine);
});

test("sound read to a snapshot", async (t) => {
  const start = await endOf(dlq);
  const { key } = await park(dlq, newKey());
  const end = await endOf(dlq);
  assert.ok((await (await readFrom(t, dlq, start)).until((record) => record.offset === end - 1)).includes(key));
});

for (const [how, prepare] of Object.entries({ created: create, "auto-created": () => {} })) {
  test(`sound ${how} topic of my own`, async (t) => {
    const topic = `${process.env.PREFIX}.${randomUUID()}`;
    await prepare(topic);
    const { key } = await park(topic, newKey());
    assert.deepEqual(await (await readFrom(t, topic, 0)).drain(300), [key]);
  });
}
