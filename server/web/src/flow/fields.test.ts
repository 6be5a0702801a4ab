import { expect, test } from "vitest";
import { fieldsOf, literalOf, problemOf, type Value, type Values } from "./fields";

function check(property: object, type: string, value?: Value) {
  const [field] = fieldsOf({ properties: { f: property } }, [{ name: "f", type, optional: true }]);
  if (!field) throw new Error("no field");
  const values: Values = value === undefined ? {} : { f: value };
  return problemOf(field, values, [{ name: "Age", type: "INT" }]) ?? literalOf(field, values);
}

test("numbers keep to their bounds and their parameter's type", () => {
  const k = { type: "number", default: 3, minimum: 1, maximum: 100 };
  expect([undefined, "100", "0", "101", "2.5", "1; x", ""].map((value) => check(k, "INT", value))).toEqual([
    "3",
    "100",
    "Must be at least 1",
    "Must be at most 100",
    "Must be a whole number",
    "Must be a number",
    undefined,
  ]);
  expect(check({ type: "number", exclusiveMinimum: 0 }, "DOUBLE", "0")).toBe("Must be above 0");
});

test("choices come from an enum, a list or the input", () => {
  expect(check({ type: "string", enum: ["a"] }, "STRING", "b")).toBe("“b” is not one of the choices");
  const labelled = { "x-ui": { optionsSource: { type: "static", values: [{ value: 2, label: "two" }] } } };
  expect(check({ type: "array", ...labelled }, "ARRAY<INT>", ["2"])).toBe("array(2)");
  const columns = { type: "array", "x-ui": { optionsSource: { type: "inputColumns" } } };
  expect(check(columns, "ARRAY<STRING>", ["age"])).toBe("array('age')");
  expect(check(columns, "ARRAY<STRING>", ["gone"])).toBe("The input has no column “gone”");
});

test("keys of the YAML that hold something unexpected are ignored", () => {
  const odd = { type: "string", title: { a: 1 }, minLength: "long", "x-ui": { placeholder: [] } };
  const [field] = fieldsOf({ properties: { constructor: odd } }, []);
  expect(field).toMatchObject({ title: "constructor", widget: "input", limits: {}, placeholder: undefined });
  expect(field && literalOf(field, {})).toBeUndefined();
});
