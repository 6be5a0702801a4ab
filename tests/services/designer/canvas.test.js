import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { eventually, folder, register, scenario, tarn } from "./harness.js";

const script = (name) => readFileSync(join(import.meta.dirname, name), "utf8");
const RELOAD = "Reload tables, operators and features";

tarn(`${script("tutorial.sql")}${script("widgets.sql")}
  CREATE TABLE orders AS SELECT * FROM VALUES
    ('C001', 10, TIMESTAMP '2025-01-01 10:00:00'), ('C002', 20, TIMESTAMP '2025-01-02 10:00:00'),
    ('C002', 40, TIMESTAMP '2025-01-03 10:00:00') AS t(customer_id, amount, placed);
  CREATE FEATURE spent AS sum(amount) OVER ROLLING (30 DAYS) FROM orders ENTITY (customer_id) TIMESERIES placed;
  CREATE TABLE many AS SELECT value AS n, value % 7 AS x,
    CASE WHEN value < 4000 THEN 0 WHEN value < 4999 THEN 1000 ELSE 9000 END AS y FROM range(5000);`);

/** The ids of each cluster, whatever its number. */
function groups(rows) {
  const clusters = new Map(rows.map(([, cluster]) => [cluster, rows.filter((row) => row[1] === cluster)]));
  return [...clusters.values()].map((members) => members.map(([id]) => id).sort()).sort();
}

scenario("the tutorial: register, drag, connect, configure, and see three clusters", async (designer, page) => {
  await designer.button("K-Means", designer.palette).waitFor();
  assert.equal(await designer.button("K-Means Clustering").count(), 0);
  await designer.picture("empty");
  register("example_output", "k_means");
  await designer.press(RELOAD);

  await designer.button("customers").dragTo(designer.canvas, { targetPosition: { x: 200, y: 140 } });
  await designer.button("K-Means Clustering").dragTo(designer.canvas, { targetPosition: { x: 540, y: 140 } });
  const operator = designer.step("K-Means Clustering");
  await designer.sees("Connect the input", operator);
  await designer.picture("unconnected");
  await designer
    .step("customers")
    .getByTitle("Output")
    .dragTo(operator.getByTitle("Input", { exact: true }));
  await designer.sees("Set “ID Column”", operator);

  await operator.dblclick();
  assert.equal(await designer.field("Number of Clusters").inputValue(), "3");
  const columns = ["age", "annual_income", "spending_score"];
  assert.deepEqual(await designer.field("ID Column").locator("option").allTextContents(), [
    "Choose…",
    "customer_id",
    ...columns,
  ]);
  await designer.choose("ID Column", "customer_id");
  await designer.tick("Feature Columns", ...columns);

  await designer.sees("8 rows", designer.output);
  const found = groups(await designer.rows());
  assert.deepEqual(found, [
    ["C001", "C005"],
    ["C002", "C004", "C006", "C007"],
    ["C003", "C008"],
  ]);
  await designer.picture("rows");

  await designer.tab("SQL");
  assert.deepEqual(groups(tarn(await designer.output.getByLabel("The flow's SQL").textContent())), found);
  await designer.picture("flow-sql");

  await designer.tab("Clusters");
  const dots = designer.output.getByRole("img", { name: /^Scatter plot/ }).locator("circle");
  const colours = async () => new Set(await dots.evaluateAll((all) => all.map((dot) => dot.getAttribute("fill")))).size;
  await eventually(colours, 3);
  assert.equal(await dots.count(), 8);
  assert.deepEqual((await designer.sizes()).map((text) => text.slice(-6)).sort(), ["2 rows", "2 rows", "4 rows"]);
  await designer.output.getByLabel("Y axis").selectOption("spending_score");
  await designer.output.getByRole("img", { name: /spending_score against age/ }).waitFor();
  await designer.output
    .getByRole("img", { name: /^Elbow/ })
    .locator("circle")
    .first()
    .waitFor();
  await designer.picture("clusters");

  await designer.press("2", page.getByRole("group", { name: "Choose k" }));
  assert.equal(await designer.field("Number of Clusters").inputValue(), "2");
  await eventually(colours, 2);
});

scenario("every widget passes its value, and the YAML is shown as text", async (designer, page) => {
  register("default", "echo");
  await designer.press(RELOAD);
  await designer.add("<i>Echo</i>");
  await designer.sees("Set “<b>Word</b>”", designer.output);
  await designer.sees("<img src=x>", designer.settings);
  assert.equal(await page.locator("b, img[src=x]").count(), 0);
  const received = async () => (await designer.rows()).map(([text]) => JSON.parse(text))[0];

  const word = "'); DROP TABLE customers; -- \\";
  await designer.field("<b>Word</b>").fill(word);
  await eventually(received, [word, null, "a + b", false, true, 1.5, 0.5, null, null, null, "unset"]);

  await designer.field("amount").fill("3");
  await designer.sees("amount: Must be at most 2", designer.output);
  await designer.picture("widgets");
  await designer.field("amount").fill("-2");
  await designer.field("story").fill("two\nlines");
  await designer.field("formula").fill("x > 1");
  await designer.field("box").check();
  await designer.field("lever").uncheck();
  await designer.field("share").press("ArrowRight");
  await designer.choose("size", "Large");
  await designer.tick("tags", "it's", "red");
  await designer.field("steps").fill("1\n2\n");
  await designer.field("order").fill("set");
  await eventually(received, [word, "two\nlines", "x > 1", true, false, -2, 0.75, 9, ["it's", "red"], [1, 2], "set"]);
});

scenario(
  "a training set, joined, filtered and narrowed, is saved as a flow, a view and a table",
  async (designer, page) => {
    await designer.add("customers");
    await designer.add("orders");
    await designer.add("Training set");
    await designer.tick("Features", "spent");
    await designer.add("Join");
    await designer.choose("Right input", "customers");
    await designer.choose("Left column", "customer_id");
    await designer.add("Filter");
    await designer.choose("Column", "age");
    await designer.choose("Comparison", "is more than");
    await designer.field("Value").fill("30");
    await designer.sees("2 rows", designer.output);
    await designer.picture("filter");
    await designer.add("Select");
    await designer.tick("Columns to keep", "amount", "spent", "age");
    await designer.field("New name of spent").fill("spent before");
    const expected = [
      ["20", "NULL", "45"],
      ["40", "20", "45"],
    ];
    await designer.shows(expected);

    for (const kind of ["VIEW", "TABLE"]) {
      await designer.press("Save result…");
      await designer.dialog.getByLabel("Save as").selectOption(kind);
      await designer.dialog.getByLabel("Name").fill("orders");
      await designer.press("Save", designer.dialog);
      await designer.sees(/exists/, designer.dialog.getByRole("alert"));
      await designer.picture("save-result");
      await designer.dialog.getByLabel("Name").fill(`my "${kind}"`);
      await designer.press("Save", designer.dialog);
      await designer.button(`my "${kind}"`, designer.palette).waitFor();
      assert.deepEqual(tarn(`SELECT amount, "spent before" FROM \`my "${kind}"\` ORDER BY 1`), [
        [20, null],
        [40, 20],
      ]);
    }

    const name = "<b>a/b?</b> 100%";
    await designer.press("Save flow");
    await designer.dialog.getByLabel("Name").fill(name);
    await designer.press("Save", designer.dialog);
    await designer.sees(/^Saved$/);
    await designer.press("New");
    await designer.sees("Start with a table");
    await designer.press("Open…");
    await designer.button(name, designer.dialog).waitFor();
    await designer.picture("open");
    await designer.press(name, designer.dialog);
    await designer.step("Select").click();
    await designer.shows(expected);

    await page.reload();
    await eventually(() => designer.steps.count(), 6);
    await designer.press("Open…");
    await designer.press(`Delete ${name}`);
    await designer.press("Delete for good");
    await designer.sees("No saved flows");
  },
);

scenario("a preview says that it is cut, and the operator still sees every row", async (designer) => {
  await designer.add("many");
  await designer.add("K-Means");
  await designer.tick("Columns to cluster by", "x", "y");
  await designer.sees("Showing the first 200 rows. There are more.", designer.output);
  assert.equal((await designer.rows()).length, 200);
  await designer.tab("Clusters");
  await eventually(
    async () => (await designer.sizes()).map((text) => text.replace(/^Cluster \d /, "")).sort(),
    ["1 row", "4,000 rows", "999 rows"],
  );
  await designer.sees("Showing 1,668 of 5,000 rows");
});

scenario("files become tables, whose names and values stay text", async (designer, page) => {
  const [csv, parquet] = [join(folder, "Odd data.csv"), join(folder, "numbers.parquet")];
  writeFileSync(csv, `"<b>a""b</b>",__proto__\n<img src=x>,9007199254740993\nit's,2\n`);
  tarn(`COPY (SELECT 7 AS n) TO '${parquet}'`);
  const upload = async (file) => {
    await designer.press("Upload a file");
    await designer.dialog.getByLabel("CSV or Parquet file").setInputFiles(file);
    await designer.picture("upload");
    await designer.press("Upload", designer.dialog);
  };
  await upload(parquet);
  await designer.shows([["7"]]);
  await upload(csv);
  await designer.shows([
    ["<img src=x>", "9007199254740993"],
    ["it's", "2"],
  ]);
  assert.equal(await page.locator("b, img[src=x]").count(), 0);
  assert.deepEqual(tarn("SELECT count(*) FROM odd_data"), [[2]]);

  await designer.add("Filter");
  await designer.choose("Column", '<b>a"b</b>');
  await designer.field("Value").fill("it's");
  await designer.shows([["it's", "2"]]);

  tarn("DROP TABLE odd_data");
  await designer.press(RELOAD);
  await designer.step("odd_data").click();
  await designer.sees("odd_data", designer.output.getByRole("alert"));
  await designer.picture("failed-step");

  await upload({ name: "broken.parquet", mimeType: "text/plain", buffer: readFileSync(parquet).subarray(0, 40) });
  await designer.dialog.getByRole("alert").waitFor();
  assert.deepEqual(tarn("SELECT * FROM information_schema.tables WHERE table_name = 'broken'"), []);
});

scenario("a flow is built, changed and undone with the keyboard alone", async (designer, page) => {
  const reach = async (target, key = "Tab") => {
    await target.waitFor({ state: "attached" });
    for (let presses = 0; !(await target.evaluate((element) => element.matches(":focus"))); presses += 1) {
      assert.ok(presses < 100, `${key} does not reach ${target}`);
      await page.keyboard.press(key);
    }
  };
  const hit = async (target, ...keys) => {
    await reach(target);
    for (const key of keys) await page.keyboard.press(key);
  };
  await hit(designer.button("customers"), "Enter");
  await hit(designer.button("K-Means", designer.palette), "Enter");
  await hit(designer.settings.getByRole("checkbox", { name: "age" }), "Space");
  await designer.sees("8 rows", designer.output);
  await reach(designer.output.getByRole("tab", { name: "Rows" }), "Shift+Tab");
  await page.keyboard.press("ArrowRight");
  await eventually(async () => (await designer.sizes()).length, 3);

  await reach(designer.step("customers"), "Shift+Tab");
  await page.keyboard.press("Delete");
  await designer.sees("Connect the input", designer.step("K-Means"));
  await page.keyboard.press("Control+z");
  await designer.sees("k = 3", designer.step("K-Means"));

  await reach(page.locator(".react-flow__edge"));
  await page.keyboard.press("Delete");
  await designer.sees("Connect the input", designer.step("K-Means"));
  assert.equal(await designer.steps.count(), 2);
});
