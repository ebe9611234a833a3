import { expect, test } from "@playwright/test";

for (const page of "abcdefg") {
  test(`page ${page}`, async ({ request }) => expect(await (await request.get("/leaky")).text()).toBe("1"));
}
