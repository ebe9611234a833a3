import { expect, test } from "@playwright/test";

for (const page of "abc") {
  test(`page ${page}`, async ({ request }) => expect(await (await request.get("/lazy", { timeout: 1200 })).text()).toBe("1"));
}
