import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { env, kill } from "node:process";
import { eventually, folder, scenario, SERVE, start, tarn } from "./harness.js";

tarn(`CREATE TABLE payments AS SELECT * FROM VALUES
    (1, 10, TIMESTAMP '2025-01-01 10:00:00'), (1, 30, TIMESTAMP '2025-01-05 10:00:00'),
    (2, 5, TIMESTAMP '2025-01-02 10:00:00') AS t(account, amount, paid_at);
  CREATE FEATURE paid COMMENT 'Money <b>in</b> over a week' AS sum(amount) OVER SLIDING (7 DAYS EVERY 1 DAY)
    FROM payments ENTITY (account) TIMESERIES paid_at;
  CREATE FEATURES (REQUEST (price DOUBLE), price / paid AS stretch);
  MATERIALIZE FEATURES (paid) INTO weekly OFFLINE ONLINE AS OF DATE '2025-01-06';
  CREATE SCHEMA shared;
  CREATE TABLE shared.notes AS SELECT 'hello' AS note;
  CREATE FEATURE shared.paid AS count(*) OVER ROLLING (UNBOUNDED) FROM payments ENTITY (account) TIMESERIES paid_at;
  CREATE USER ana;
  GRANT USE SCHEMA, SELECT ON SCHEMA shared TO ana;`);

async function run(designer, script) {
  await designer.page.getByRole("textbox", { name: "SQL" }).fill(script);
  await designer.press("Run");
}

scenario(
  "a terminal's link signs in once, and leaves the address bar",
  async (designer, page) => {
    const link = await start(
      env.TARN_PYTHON,
      [join(import.meta.dirname, "on_terminal.py"), env.TARN, ...SERVE],
      /http:\S+#code=\w+/,
    );
    await page.goto(link);
    await designer.button("payments").waitFor();
    assert.equal(page.url(), link.split("#")[0]);
    await page.reload();
    await designer.press("Sign out");
    await page.goto(link);
    await designer.sees("the sign-in link has been used");
    await designer.picture("sign-in");
  },
  { signedIn: false },
);

scenario(
  "a user sees and does only what the grants allow",
  async (designer, page) => {
    await designer.signIn("tarn_wrong");
    await page.getByRole("alert").waitFor();
    await designer.signIn(tarn("CREATE TOKEN FOR ana")[0][0]);
    await designer.add("shared.notes");
    await designer.shows([["hello"]]);
    assert.equal(await designer.button("payments").count(), 0);
    await designer.press("Save result…");
    await designer.dialog.getByLabel("Name").fill("mine");
    await designer.dialog.getByLabel("Schema").selectOption("main.shared");
    await designer.press("Save", designer.dialog);
    await designer.sees("CREATE TABLE", designer.dialog.getByRole("alert"));
    await page.keyboard.press("Escape");
    await designer.visit("Features");
    await designer.sees("No features yet");

    tarn("DROP USER ana");
    await designer.press("Reload tables, operators and features");
    await designer.button("Sign in").waitFor();
  },
  { signedIn: false },
);

scenario("the theme is the system's until the user switches it", async (designer, page) => {
  const isDark = async () => {
    const style = await page
      .locator("body")
      .evaluate((body) => body.computedStyleMap().get("background-color").toString());
    return Number(/\d+/.exec(style)[0]) < 128;
  };
  await page.emulateMedia({ colorScheme: "dark" });
  await eventually(isDark, true);
  await designer.press("Switch between light and dark");
  await eventually(isDark, false);
  await page.reload();
  await designer.button("payments").waitFor();
  assert.equal(await isDark(), false);
});

scenario("the editor runs a script in one session, and completes names", async (designer, page) => {
  await designer.visit("SQL editor");
  await designer.sees("No results yet");
  await run(
    designer,
    "CREATE TEMP VIEW v AS SELECT 'a;b' AS s; -- one; two\nCREATE TABLE made AS SELECT 1 AS fresh_column;",
  );
  await eventually(() => page.getByRole("list", { name: "Statements" }).getByRole("listitem").count(), 2);
  await run(designer, "SELECT * FROM v");
  await designer.shows([["a;b"]], "Result");
  await run(designer, "SELECT * FROM range(1001)");
  await designer.sees("Showing the first 1,000 rows");

  const editor = page.getByRole("textbox", { name: "SQL" });
  // While CodeMirror asks for options again, it shows the old list, disabled, and ignores clicks on it.
  const list = page.locator(".cm-tooltip-autocomplete:not(.cm-tooltip-autocomplete-disabled)");
  const complete = async (typed, name) => {
    const option = list.getByRole("option", { name }).first();
    await editor.pressSequentially(typed);
    await eventually(async () => {
      const isOffered = await option.isVisible();
      if (!isOffered) await editor.press("Control+Space");
      return isOffered;
    }, true);
    await designer.picture("completion");
    await option.click();
  };
  await editor.fill("SELECT 2 FROM ");
  await complete("mad", /^made/);
  assert.equal(await editor.textContent(), "SELECT 2 FROM made");
  await complete(" AS m WHERE 1 = m.fr", /^fresh_column/);
  assert.equal(await editor.textContent(), "SELECT 2 FROM made AS m WHERE 1 = m.fresh_column");
  await editor.press("Control+Enter");
  await designer.shows([["2"]], "Result");
});

scenario("an error is marked where it is, and stops the script", async (designer, page) => {
  await designer.visit("SQL editor");
  await run(designer, "SELECT 1;\nSELECT 2; SELECT '😀', amont FROM payments;\nCREATE TABLE never (a INT)");
  await designer.button("Line 2, column 23").waitFor();
  await designer.sees("did you mean `amount`?", page.getByRole("alert"));
  assert.equal(await page.locator(".cm-lintRange-error").textContent(), "amont");
  assert.deepEqual(tarn("SELECT * FROM information_schema.tables WHERE table_name = 'never'"), []);
  await designer.picture("editor-error");
});

scenario("Cancel stops the statement on the server", async (designer) => {
  const file = join(folder, "worker");
  await designer.visit("SQL editor");
  await run(
    designer,
    `CREATE TEMP FUNCTION wait () RETURNS TABLE (n INT) LANGUAGE PYTHON HANDLER 'Wait' AS $$
import os, pathlib, time
class Wait:
    def eval(self):
        pathlib.Path("${file}").write_text(str(os.getpid())); time.sleep(600)
$$;
SELECT * FROM wait()`,
  );
  const worker = () => (existsSync(file) ? readFileSync(file, "utf8") : "");
  const isAlive = () => {
    try {
      return kill(Number(worker()), 0);
    } catch {
      return false;
    }
  };
  await eventually(worker, /^\d+$/);
  assert.ok(isAlive());
  await designer.press("Cancel");
  await designer.sees(/^Cancelled$/);
  await eventually(isAlive, false);
  await run(designer, "SELECT 3");
  await designer.shows([["3"]], "Result");
});

scenario("a feature shows its definition, lineage and freshness, and is looked up", async (designer, page) => {
  const part = (name) => page.getByRole("region", { name });
  const lookUp = async (values, expected) => {
    for (const [label, value] of Object.entries(values)) await part("Look up by key").getByLabel(label).fill(value);
    await designer.press("Look up");
    await eventually(async () => (await designer.rows("Values")).join(), expected);
  };
  await designer.visit("Features");
  await designer.sees("Money <b>in</b> over a week");
  await designer.sees(/sum\(amount\) OVER SLIDING/, part("Definition"));
  await eventually(() => part("Lineage").getByRole("group", { name: "Sources" }).textContent(), /payments.*amount/);
  await eventually(
    () => page.getByRole("group", { name: "weekly", exact: true }).textContent(),
    /years? ago 2025-01-06 00:00:00 UTC.*succeeded/,
  );
  await lookUp({ account: "1" }, /^1,40,2025-01-06/);
  await designer.picture("feature");
  await page.getByLabel("Read from").selectOption("source");
  await lookUp({ "As of": "2025-01-03" }, /^1,2025-01-03.*,10$/);

  await designer.press("stretch", part("Lineage"));
  await designer.sees("The request", part("Lineage"));
  await designer.sees("weekly", part("Materializations"));
  await lookUp({ account: "1", price: "10" }, /,0\.25,/);
  await designer.picture("derived-feature");
  await part("Look up by key").getByLabel("account").fill("1' OR '1");
  await designer.press("Look up");
  await designer.sees("1' OR '1", part("Look up by key").getByRole("alert"));

  // Its namesake in another schema is stored nowhere.
  await designer.press("paid", page.getByRole("complementary", { name: "Features" }));
  await designer.sees("None that you may see", part("Materializations"));
  await lookUp({ account: "1" }, /,2$/);
});
