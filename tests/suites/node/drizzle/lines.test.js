import { randomUUID } from "node:crypto";
import { eq } from "drizzle-orm";
import { afterAll, beforeEach, expect, test } from "vitest";
import { db, lines } from "./schema.js";

let mine;
beforeEach(async () => {
  const batch = randomUUID();
  mine = eq(lines.batch, batch);
  await db.insert(lines).values({ batch, sku: "bolt" });
  return () => db.delete(lines).where(mine);
});
afterAll(() => db.$client.end());

test("flawed count", async () => expect(await db.$count(lines)).toBe(1));
test("sound count", async () => expect(await db.$count(lines, mine)).toBe(1));
