/** A server with a warehouse of its own and a browser, for the tests of one file. */

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { env } from "node:process";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { chromium } from "playwright-core";

const PATIENCE = 60_000;

export const folder = mkdtempSync(join(tmpdir(), "tarn-designer-"));
export const warehouse = join(folder, "warehouse");
export const SERVE = ["--warehouse", warehouse, "serve", "--listen", "127.0.0.1:0", "--page", env.TARN_PAGE];

const servers = [];
const browser = await chromium.launch({ executablePath: env.CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
after(async () => {
  await browser.close();
  for (const server of servers.filter(({ exitCode }) => exitCode === null)) {
    server.stdin.end();
    await once(server, "exit");
  }
  rmSync(folder, { recursive: true });
});

/** Starts a program that ends with its standard input, and returns the first match in its output. */
export async function start(program, options, pattern) {
  const server = spawn(program, options, { stdio: ["pipe", "pipe", "inherit"] });
  servers.push(server);
  for await (const line of createInterface(server.stdout)) {
    if (pattern.test(line)) return pattern.exec(line)[0];
  }
  assert.fail(`${program} printed nothing like ${pattern}`);
}

export const { url, token } = JSON.parse(await start(env.TARN, [...SERVE, "--private"], /^{.*}$/));

/** Runs a script from the command line, and returns the rows of its last result as arrays. */
export function tarn(script) {
  const output = execFileSync(env.TARN, ["--warehouse", warehouse, "--format", "json"], {
    input: script,
    encoding: "utf8",
    stdio: "pipe",
  });
  return JSON.parse(output.trim().split("\n").at(-1) || "[]").map(Object.values);
}

export function register(schema, ...functions) {
  const operators = functions.map((functionName) => ({ catalog: "main", schema, functionName }));
  writeFileSync(join(warehouse, ".custom_operators.yaml"), JSON.stringify({ operators }));
}

/** Waits until `read` gives what is expected. */
export async function eventually(read, expected) {
  const deadline = Date.now() + PATIENCE;
  for (;;) {
    const actual = await read();
    try {
      return expected instanceof RegExp ? assert.match(actual, expected) : assert.deepEqual(actual, expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await setTimeout(100);
    }
  }
}

/** The page, in the words of its user. */
class Designer {
  constructor(page) {
    this.page = page;
    this.palette = page.getByRole("complementary", { name: "Palette" });
    this.settings = page.getByRole("complementary", { name: "Settings" });
    this.canvas = page.getByRole("region", { name: "Canvas" });
    this.output = page.getByRole("region", { name: "Output" });
    this.dialog = page.getByRole("dialog");
    this.steps = page.locator(".react-flow__node");
  }

  async signIn(given) {
    await this.page.getByLabel("Token").fill(given);
    await this.press("Sign in");
  }

  button = (name, within = this.page) => within.getByRole("button", { name, exact: true });
  press = (name, within) => this.button(name, within).click();
  visit = (name) => this.page.getByRole("link", { name, exact: true }).first().click();
  tab = (name) => this.output.getByRole("tab", { name }).click();
  add = (name) => this.press(name, this.palette);
  field = (label) => this.settings.getByLabel(label, { exact: true });
  choose = (label, option) => this.field(label).selectOption({ label: option });
  step = (title) => this.steps.filter({ has: this.page.getByText(title, { exact: true }) });
  sees = (text, within = this.page) => within.getByText(text).filter({ visible: true }).first().waitFor();

  async tick(label, ...names) {
    const list = this.settings.getByRole("group", { name: label });
    for (const name of names) await list.getByRole("checkbox", { name, exact: true }).check();
  }

  /** The text of a table's cells, by row. */
  rows = (name = "Preview") =>
    this.page
      .getByRole("table", { name })
      .locator("tbody tr")
      .evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));

  shows = (expected, name) => eventually(async () => (await this.rows(name)).sort(), expected);

  sizes = () => this.output.getByRole("list", { name: "Cluster sizes" }).getByRole("listitem").allTextContents();

  async picture(name) {
    for (const colorScheme of env.TARN_SCREENSHOTS ? ["dark", "light"] : []) {
      await this.page.emulateMedia({ colorScheme });
      await this.page.screenshot({ path: join(env.TARN_SCREENSHOTS, `${name}-${colorScheme}.png`) });
    }
  }
}

/** A test in a new tab. It also fails on a script's error, a breach of the content policy, or a request elsewhere. */
export function scenario(name, body, { signedIn = true } = {}) {
  test(name, async () => {
    const page = await browser.newPage({ viewport: { width: 1360, height: 800 } });
    const [designer, faults] = [new Designer(page), []];
    page.setDefaultTimeout(PATIENCE);
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && faults.push(message.text()));
    page.on(
      "request",
      (request) => /^(http:\/\/127\.0\.0\.1:|data:)/.test(request.url()) || faults.push(request.url()),
    );
    try {
      await page.goto(url);
      if (signedIn) await designer.signIn(token);
      await body(designer, page);
      assert.deepEqual(faults, []);
    } catch (error) {
      await designer.picture(`failed-${name.replace(/\W+/g, "-")}`);
      throw error;
    } finally {
      await page.close();
    }
  });
}
