import { and, eq, sql } from "drizzle-orm";
import { integer, pgTable, serial, text, uuid } from "drizzle-orm/pg-core";

export const wallets = pgTable("wallets", { id: uuid(), balance: integer(), version: integer() });
export const members = pgTable("members", { id: serial(), email: text() });
export const subscriptions = pgTable("subscriptions", { id: serial(), email: text() });

export const walletOf = (db, id) => db.select().from(wallets).where(eq(wallets.id, id));
export const count = (db, table, email) => db.$count(table, eq(table.email, email));

export async function deposit(db, id) {
  const [{ balance }] = await walletOf(db, id);
  await db.update(wallets).set({ balance: balance + 5 }).where(eq(wallets.id, id));
}

export const depositForUpdate = (db, id) =>
  db.transaction(async (tx) => {
    const [{ balance }] = await walletOf(tx, id).for("update");
    await tx.update(wallets).set({ balance: balance + 5 }).where(eq(wallets.id, id));
  });

export async function depositAtomically(db, id) {
  await walletOf(db, id);
  await db.update(wallets).set({ balance: sql`${wallets.balance} + 5` }).where(eq(wallets.id, id));
}

export async function depositWithVersion(db, id) {
  const [{ balance, version }] = await walletOf(db, id);
  const unchanged = and(eq(wallets.id, id), eq(wallets.version, version));
  const { rowCount } = await db.update(wallets).set({ balance: balance + 5, version: version + 1 }).where(unchanged);
  if (!rowCount) await depositWithVersion(db, id);
}

export const depositWithAdvisoryLock = (db, id) =>
  db.transaction(async (tx) => {
    await tx.execute(sql`SELECT pg_advisory_xact_lock(hashtext(${id}))`);
    await deposit(tx, id);
  });

export async function reset(db, id) {
  await walletOf(db, id);
  await db.update(wallets).set({ balance: 105 }).where(eq(wallets.id, id));
}

export const depositSerializably = (db, id) =>
  db.transaction((tx) => deposit(tx, id), { isolationLevel: "serializable" });

export const depositWithRetry = (db, id) =>
  depositSerializably(db, id).catch((error) =>
    error.cause?.code === "40001" ? depositWithRetry(db, id) : Promise.reject(error),
  );

export async function signUp(db, email) {
  if (!(await count(db, members, email))) await db.insert(members).values({ email });
}

export async function subscribe(db, email) {
  if (!(await count(db, subscriptions, email))) await db.insert(subscriptions).values({ email });
}

export async function signUpOnConflict(db, email) {
  if (!(await count(db, members, email))) await db.insert(members).values({ email }).onConflictDoNothing();
}

export const signUpCatching = (db, email) =>
  db.transaction((tx) => signUp(tx, email)).catch((error) => error.cause?.code === "23505" || Promise.reject(error));
