// Opens a report.html in headless Chromium, light and dark, and prints what it looks like.
// With a second argument, it also saves a picture of each under that prefix.
import { execSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/* global document, getComputedStyle */
function measure() {
  const luminance = (colour) => {
    const [r, g, b] = colour.match(/[\d.]+/g).map((c) => (c / 255 <= 0.03928 ? c / 255 / 12.92 : ((c / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : luminance(colour);
  };
  const contrast = (element) => {
    const both = [luminance(getComputedStyle(element).color), behind(element)];
    return (Math.max(...both) + 0.05) / (Math.min(...both) + 0.05);
  };
  const all = (selector) => [...document.querySelectorAll(selector)];
  return {
    isDark: behind(document.body) < 0.2,
    leastContrast: Math.min(...all("body *").filter((element) => element.textContent.trim()).map(contrast)),
    foreignElements: all("script, img, a, link, iframe").length,
    overflows: document.documentElement.scrollWidth > document.documentElement.clientWidth,
    lanes: all(".picture th:not(.number)").map((lane) => lane.textContent),
    text: document.body.innerText,
  };
}

const [file, prefix] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
const seen = [];
for (const colorScheme of ["light", "dark"]) {
  const page = await browser.newPage({ colorScheme, viewport: { width: 1040, height: 700 } });
  let requests = 0;
  page.on("request", () => requests++);
  await page.goto(pathToFileURL(file).href);
  seen.push({ ...(await page.evaluate(measure)), requests });
  if (prefix) await page.screenshot({ path: `${prefix}${colorScheme}.png`, fullPage: true });
}
await browser.close();
console.log(JSON.stringify(seen));
