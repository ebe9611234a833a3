import { drizzle } from "drizzle-orm/node-postgres";
import { pgTable, text, uuid } from "drizzle-orm/pg-core";

export const db = drizzle(process.env.TEST_DATABASE_URL ?? process.env.DATABASE_URL);
export const lines = pgTable("batch_lines", { batch: uuid("batch_id"), sku: text() });
