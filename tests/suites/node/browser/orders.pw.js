import { randomUUID } from "node:crypto";
import { expect, test } from "@playwright/test";

let key;
const get = async (request, route) => (await request.get(`/${route}/${key}`)).text();
test.beforeEach(() => (key = randomUUID()));

test.describe("ingest", () => {
  test.beforeEach(({ request }) => get(request, "add"));
  test.afterEach(({ request }) => get(request, "remove"));

  test("flawed count", async ({ request }) => expect(await get(request, "all")).toBe("1"));
  test("sound count", async ({ request }) => expect(await get(request, "batch")).toBe("1"));
});

test("flawed sleep", async ({ page, request }) => {
  await page.goto(`/order/${key}`);
  await page.waitForTimeout(400); // the bet
  expect(await get(request, "view")).toBe("1");
});

test("sound poll", async ({ request }) => {
  await get(request, "order");
  await expect.poll(() => get(request, "view"), { timeout: 20_000 }).toBe("1");
});
