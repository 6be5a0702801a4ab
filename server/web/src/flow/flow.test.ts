import { expect, test } from "vitest";
import { compile, type Input } from "./compile";
import { fromDocument, toDocument } from "./document";
import { reduce, type Draft } from "./draft";
import { fieldsOf } from "./fields";
import { connect, remove, type Condition, type Flow, type Settings } from "./flow";
import { planFlow, ready } from "./plan";
import type { Library } from "./steps";

const parameters = [
  { name: "note", type: "STRING", optional: false },
  { name: "rows", type: "TABLE", optional: false },
  { name: "k", type: "INT", optional: false },
  { name: "loud", type: "BOOLEAN", optional: false },
  { name: "seed", type: "INT", optional: true },
];
const properties = {
  note: { type: "string" },
  k: { type: "integer" },
  loud: { type: "boolean" },
  seed: { type: "integer" },
};
const fields = fieldsOf({ properties, required: ["k"] }, parameters);
const library: Library = {
  features: [],
  operators: [{ title: "F", function: "main.`my s`.f", comment: null, parameters, fields }],
};

const input = (alias: string, types: Record<string, string>): Input => ({
  alias,
  columns: Object.entries(types).map(([name, type]) => ({ name, type })),
});
const people = input("p", { id: "BIGINT", 'na"me': "STRING", born: "DATE" });
const sqlOf = (settings: Settings, ...inputs: Input[]) => compile(settings, inputs, library).replace(/\s+/g, " ");
const where = (column: string, comparison: Condition["comparison"], value: string) =>
  sqlOf({ kind: "filter", any: false, conditions: [{ column, comparison, value }] }, people).split(" WHERE ")[1];

const step = (id: string, settings: Settings, ...inputs: (string | null)[]) => ({
  id,
  settings,
  inputs,
  position: { x: 0, y: 0 },
});
const chain: Flow = [
  step("3", { kind: "operator", function: "main.`my s`.f", values: { k: "2", note: "two\nlines" } }, "1"),
  step("1", { kind: "table", name: ["main", "default", "t"] }),
  step("2", { kind: "select", columns: [] }, "3"),
  step("4", { kind: "select", columns: [] }, "2"),
];

test("a filter's value is a literal of its column's type", () => {
  expect(where("ID", ">", "9007199254740993")).toBe('"id" > 9007199254740993');
  expect(where('na"me', "=", "' OR true --")).toBe(`"na""me" = ''' OR true --'`);
  expect(where("born", "starts_with", "19%")).toBe(`starts_with(CAST("born" AS STRING), '19%')`);
  expect(where("born", "IS NULL", "ignored")).toBe('"born" IS NULL');
  expect(() => where("id", "=", "1 OR true")).toThrow("takes a number");
  expect(() => where("gone", "=", "1")).toThrow("no column “gone”");
});

test("select renames, but not to a name that is taken", () => {
  const select = (alias: string) =>
    sqlOf(
      {
        kind: "select",
        columns: [
          { name: "born", alias },
          { name: "id", alias: "" },
        ],
      },
      people,
    );
  expect(select("from")).toBe('SELECT "born" AS "from", "id" FROM p');
  expect(() => select("ID")).toThrow("Two columns");
});

test("a join merges its keys and renames other columns that both sides have", () => {
  const right = input("q", { id: "INT", born: "DATE", born_right: "INT" });
  expect(sqlOf({ kind: "join", how: "FULL", keys: [{ left: "id", right: "id" }] }, people, right)).toBe(
    'SELECT coalesce(l."id", r."id") AS "id", l."na""me", l."born", r."born" AS "born_right_right", r."born_right"' +
      ' FROM p AS l FULL JOIN q AS r ON l."id" = r."id"',
  );
});

test("a number is joined to text as text", () => {
  const sql = sqlOf(
    { kind: "join", how: "INNER", keys: [{ left: "id", right: "id" }] },
    people,
    input("q", { id: "STRING" }),
  );
  expect(sql).toContain('r."id" AS "id_right" FROM p AS l INNER JOIN q AS r ON CAST(l."id" AS STRING) = r."id"');
});

test("a call names its arguments, and leaves out only those with a DEFAULT", () => {
  const call = (values: Record<string, string>) =>
    sqlOf({ kind: "operator", function: "main.`my s`.f", values }, people);
  expect(call({ k: "2" })).toBe("SELECT * FROM main.`my s`.f( rows => TABLE(p), note => NULL, k => 2, loud => false )");
  expect(() => call({})).toThrow("Set “k”");
  expect(() => sqlOf({ kind: "operator", function: "gone", values: {} }, people)).toThrow("no longer registered");
});

test("a plan holds what a step reads, in order, with its strings as they were", async () => {
  const plans = await planFlow(chain, library, () => Promise.resolve(people.columns));
  expect(ready(plans, "3")?.sql).toMatch(
    /^WITH\s+table_1 AS .*operator_3 AS .*'two\nlines'.*\nSELECT \* FROM operator_3$/s,
  );
  expect(plans.get("2")).toEqual({ state: "incomplete", message: "Choose columns" });
  expect(plans.get("4")).toEqual({ state: "incomplete", message: "Waiting for an earlier step" });
});

test("a step that the server refuses has failed", async () => {
  const error = new Error("no such table");
  expect((await planFlow(chain, library, () => Promise.reject(error))).get("1")).toEqual({ state: "failed", error });
});

test("no connection makes a cycle, or outlives its step", () => {
  expect(connect(chain, "4", "3", 0)).toBe(chain);
  expect(connect(chain, "3", "3", 0)).toBe(chain);
  expect(remove(chain, "1")[0]?.inputs).toEqual([null]);
});

test("a saved flow is checked when it is read", () => {
  const text = JSON.stringify(toDocument(chain));
  expect(fromDocument(JSON.parse(text))).toEqual(chain);
  const join = { kind: "join", how: "INNER JOIN secrets", keys: [] };
  for (const damaged of [
    "null",
    text.replace('"inputs":["1"]', '"inputs":["4"]'),
    text.replace('"inputs":["1"]', '"inputs":["9"]'),
    text.replace('"id":"4"', '"id":"4 AS (x)"'),
    text.replace('"id":"4"', '"id":"1"'),
    text.replace('{"kind":"select","columns":[]}', JSON.stringify(join)),
  ]) {
    expect(() => fromDocument(JSON.parse(damaged))).toThrow("not a flow");
  }
});

test("one gesture is undone at once", () => {
  let draft: Draft = { flow: chain, saved: chain, name: null, past: [], future: [] };
  for (const gesture of ["a", "b", "b"])
    draft = reduce(draft, { type: "edit", edit: (flow) => flow.slice(1), gesture });
  const undone = reduce(draft, { type: "undo" });
  expect([draft, undone, reduce(undone, { type: "redo" })].map(({ flow }) => flow.length)).toEqual([1, 3, 1]);
});
