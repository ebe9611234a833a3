import { execSync } from "node:child_process";

const { PORT, SPEC = "orders", RESULTS } = process.env;

export default {
  testMatch: `${SPEC}.pw.js`,
  outputDir: RESULTS,
  reporter: "line",
  workers: 1,
  use: { baseURL: `http://127.0.0.1:${PORT}`, launchOptions: { executablePath: execSync("command -v chromium").toString().trim() } },
  webServer: { command: "node server.js", port: Number(PORT) },
};
