import { expect, test } from "vitest";
import { parametersOf, type ParameterRow } from "./catalog";

const row = (schema: string | null, function_name: string, parameter_name: string): ParameterRow => ({
  function_catalog: schema === null ? null : "main",
  function_schema: schema,
  function_name,
  parameter_name,
  data_type: "INT",
  is_optional: false,
});

const all = [
  row(null, "k_means", "built_in"),
  row(null, "dbscan", "hidden"),
  row("default", "dbscan", "first"),
  row("default", "dbscan", "second"),
  row("a.b", "k_means", "elsewhere"),
];
const namesOf = (...name: string[]) => parametersOf(name, all).map((parameter) => parameter.name);

test("functions of one name in different schemas keep their parameters apart", () => {
  expect(namesOf("k_means")).toEqual(["built_in"]);
  expect(namesOf("main", "A.B", "k_means")).toEqual(["elsewhere"]);
  expect(namesOf("main", "default", "k_means")).toEqual([]);
});

test("a function of the default schema hides a built-in one", () => {
  expect(namesOf("dbscan")).toEqual(["first", "second"]);
});
