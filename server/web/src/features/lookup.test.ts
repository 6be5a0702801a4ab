import { expect, test } from "vitest";
import type { Feature } from "../api/catalog";
import { inputsOf, leavesOf, requestOf } from "./lookup";

const feature = (name: string, kind: Feature["kind"], rest: Partial<Feature>): Feature => ({
  name,
  schema: "main.default",
  kind,
  definition: "",
  source: null,
  filter: null,
  entity_columns: [],
  timeseries: null,
  comment: null,
  data_type: "DOUBLE",
  request: null,
  input_columns: [],
  uses: [],
  used_by: [],
  online_in: null,
  ...rest,
});

const price = feature("price", "request", { request: { name: "net, `price`" } });
// It reads a table that has the same name as a feature.
const total = feature("a, b", "aggregate", { uses: ["main.default.price"] });
const share = feature("share", "derived", { uses: ["main.default.`a, b`", "main.default.price"] });
const percent = feature("percent", "derived", { uses: ["main.default.share"] });
const all = [price, total, share, percent];

test("only a derived feature has other features as inputs", () => {
  expect(inputsOf(share, all)).toEqual([total, price]);
  expect(inputsOf(total, all)).toEqual([]);
  expect(leavesOf(percent, all)).toEqual([total, price]);
});

test("a request's column keeps its name", () => {
  expect(requestOf(price)).toEqual({ name: "net, `price`", type: "DOUBLE" });
  expect(requestOf(total)).toBeUndefined();
});
