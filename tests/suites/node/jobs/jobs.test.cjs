// A worker polls for a job, and remembers that it saw it. Only the hook shows that a test sleeps on that.
const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const timers = require("node:timers/promises");
const pg = require("pg");

const { afterEach, it } = globalThis.it ? globalThis : require("node:test");
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const closers = [];
afterEach(() => Promise.all(closers.splice(0).map((close) => close())));

async function open() {
  const [pool, job, done] = [new pg.Pool({ connectionString: process.env.DATABASE_URL, allowExitOnIdle: true }), randomUUID(), {}];
  await pool.query("INSERT INTO order_views (order_id, step) VALUES ($1, 0)", [job]);
  const started = Date.now();
  done.signal = new Promise((resolve) => (done.resolve = resolve));
  const sinceRenewal = async () => Date.now() - started - (await pool.query("SELECT step FROM order_views WHERE order_id = $1", [job])).rows[0].step;
  function repeat(step) {
    let isStopping = false;
    async function loop() {
      for (; !isStopping; await sleep(20)) await step();
    }
    const working = loop();
    closers.push(() => ((isStopping = true), working.then(() => pool.end())));
  }
  async function handle(nap) {
    if (nap) await sleep(nap);
    await sinceRenewal();
    done.resolve((done.is = true));
  }
  const renewal = () => pool.query("UPDATE order_views SET step = $1 WHERE order_id = $2", [Date.now() - started, job]);
  return { done, sinceRenewal, work: (nap) => repeat(() => handle(nap)), renew: () => repeat(renewal) };
}

it("flawed", async () => {
  const { done, work } = await open();
  work();
  await sleep(300); // the bet
  assert.equal(done.is, true);
});

it("sound wait for a ttl", async () => {
  const { sinceRenewal, work } = await open();
  work();
  await sleep(300);
  assert.ok((await sinceRenewal()) > 250);
});

it("sound not yet of a task that sleeps", async () => {
  const { done, sinceRenewal } = await open();
  const task = sleep(1100).then(() => (done.is = true));
  await sinceRenewal();
  assert.ok(!done.is);
  await task;
  await sleep(10);
  await sinceRenewal();
});

it("sound lease that is renewed", async () => {
  const { sinceRenewal, renew } = await open();
  renew();
  await new Promise((resolve) => timers.setTimeout(800).then(() => resolve()));
  assert.equal((await sinceRenewal()) < 600, true);
});

it("sound poll whose first try succeeds", async () => {
  const { done, work } = await open();
  work();
  do await sleep(100);
  while (!done.is);
});

it("sound sleep then poll", async () => {
  const { done, work } = await open();
  work();
  await sleep(100);
  while (!done.is) await timers.setTimeout(10);
});

it("sound sleep then signal", async () => {
  const { done, work } = await open();
  work();
  await sleep(100);
  await done.signal;
});

it("sound unrolled retry", async () => {
  const { done, work } = await open();
  work();
  await sleep(200);
  if (!done.is) await sleep(1000);
  assert.ok(done.is);
});

it("sound worker that sleeps", async () => {
  const { done, work } = await open();
  work(100);
  await sleep(10);
  await done.signal;
});

it("sound nothing happens, beside fake timers", async () => {
  const { done, renew } = await open();
  const clock = require("@sinonjs/fake-timers").withGlobal(globalThis).install({ toFake: ["setTimeout"] });
  let hasFired = false;
  setTimeout(() => (hasFired = true), 60_000);
  clock.tick(60_000);
  clock.uninstall();
  renew();
  await sleep(100);
  assert.ok(hasFired && !done.is);
});

const withJob = (body) => require("./using.cjs")(open, body);

it("flawed inside a helper", () =>
  withJob(async ({ done, work }) => {
    work();
    await sleep(300); // the bet
    assert.equal(done.is, true);
  }));

it("sound not yet of a task that sleeps, inside a helper", () =>
  withJob(async ({ done, sinceRenewal }) => {
    async function finish() {
      await sleep(1100);
      done.is = true;
    }
    const task = finish();
    await sinceRenewal();
    assert.ok(!done.is);
    await task;
    await sleep(10);
    await sinceRenewal();
  }));

it("sound not yet of a handler that sleeps", async () => {
  const { done, sinceRenewal } = await open();
  setImmediate(async () => {
    await sleep(1100);
    done.resolve((done.is = true));
  });
  await sinceRenewal();
  assert.ok(!done.is);
  await done.signal;
  await sleep(10);
  await sinceRenewal();
});
