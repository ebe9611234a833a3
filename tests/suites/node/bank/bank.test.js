import { randomUUID } from "node:crypto";
import { TransactionRollbackError } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { afterAll, aroundEach, beforeEach, expect, test } from "vitest";
import * as bank from "./bank.js";

const commits = !process.env.ROLLS_BACK;
const pool = drizzle(process.env.DATABASE_URL);
let db = pool;
let id;

aroundEach(async (run) => {
  if (commits) return run();
  const runAndRollBack = async (tx) => {
    db = tx;
    await run();
    tx.rollback();
  };
  expect(await pool.transaction(runAndRollBack).catch((error) => error)).toBeInstanceOf(TransactionRollbackError);
});
beforeEach(async () => {
  id = randomUUID();
  await db.insert(bank.wallets).values({ id, balance: 95, version: 0 });
  // A hook is not the application, whatever it calls.
  await bank.deposit(db, id);
});
afterAll(() => pool.$client.end());

const addsFive = (service) => async () => {
  await service(db, id);
  expect((await bank.walletOf(db, id))[0].balance).toBe(105);
};
const addsOne = (service, table = bank.members) => async () => {
  await service(db, `${id}@example.com`);
  expect(await bank.count(db, table, `${id}@example.com`)).toBe(1);
};

test("flawed deposit", addsFive(bank.deposit));
test("flawed sign up", addsOne(bank.signUp));
test("flawed subscribe", addsOne(bank.subscribe, bank.subscriptions));
test("sound for update", addsFive(bank.depositForUpdate));
test("sound atomic", addsFive(bank.depositAtomically));
test("sound version", addsFive(bank.depositWithVersion));
test("sound advisory lock", addsFive(bank.depositWithAdvisoryLock));
test("sound independent", addsFive(bank.reset));
test("sound on conflict", addsOne(bank.signUpOnConflict));
test("sound caught violation", addsOne(bank.signUpCatching));
if (commits) {
  test("flawed serializable", addsFive(bank.depositSerializably));
  test("sound retry", addsFive(bank.depositWithRetry));
}
