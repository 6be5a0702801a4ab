/** The kinds of step: how each starts out, what it is called, and which form it has. */

import { fullName, shortName, type Feature, type Operator } from "../api/catalog";
import { parseName } from "../sql/text";
import { fieldsOf, itemsOf, type Field } from "./fields";
import { COMPARISONS, type Settings } from "./flow";

export interface Library {
  operators: Operator[];
  features: Feature[];
}

export const TRANSFORMS: { settings: Settings; note: string }[] = [
  {
    settings: { kind: "filter", any: false, conditions: [{ column: "", comparison: "=", value: "" }] },
    note: "Keeps the rows that meet conditions",
  },
  { settings: { kind: "select", columns: [] }, note: "Keeps and renames columns" },
  { settings: { kind: "join", how: "INNER", keys: [{ left: "", right: "" }] }, note: "Matches the rows of two inputs" },
  { settings: { kind: "training_set", values: {} }, note: "Adds features, as of each row's time" },
];

/** `training_set` has no YAML of its own, because its choices are the user's features. */
function trainingSet(features: Feature[]): Operator {
  const columns = { optionsSource: { type: "inputColumns" } };
  const values = features.map((each) => ({ value: fullName(each), label: shortName(parseName(fullName(each))) }));
  const properties = {
    features: { type: "array", title: "Features", "x-ui": { optionsSource: { values } } },
    timeseries_column: {
      title: "Time column",
      description: "Needed if the input does not call it what the features' sources do",
      "x-ui": columns,
    },
    label: { title: "Label column", "x-ui": columns },
    exclude_columns: { type: "array", title: "Columns to leave out", "x-ui": columns },
  };
  return {
    title: "Training set",
    function: "training_set",
    comment: null,
    parameters: [{ name: "labels", type: "TABLE", optional: false }],
    fields: fieldsOf({ properties, required: ["features"] }, []),
  };
}

/** The table function that a step calls, if it calls one that the user may still use. */
export function operatorOf(settings: Settings, library: Library): Operator | undefined {
  if (settings.kind === "training_set") return trainingSet(library.features);
  return library.operators.find((each) => settings.kind === "operator" && each.function === settings.function);
}

export const tableParameter = (operator: Operator) => operator.parameters.find(({ type }) => type === "TABLE");

/** The titles of a step's input ports. */
export function portsOf(settings: Settings, library: Library): string[] {
  const operator = operatorOf(settings, library);
  if (settings.kind === "table" || (operator && !tableParameter(operator))) return [];
  return settings.kind === "join" ? ["Left input", "Right input"] : ["Input"];
}

export function titleOf(settings: Settings, library: Library): string {
  if (settings.kind === "table") return shortName(settings.name);
  if (settings.kind === "operator") return operatorOf(settings, library)?.title ?? settings.function;
  return { filter: "Filter", select: "Select", join: "Join", training_set: "Training set" }[settings.kind];
}

export const isUnary = (comparison: string) => comparison.startsWith("IS ");

/** A one-line summary of a ready step, which has `columns` columns. */
export function summaryOf(settings: Settings, library: Library, columns: number): string {
  const width = `${columns} ${columns === 1 ? "column" : "columns"}`;
  switch (settings.kind) {
    case "filter":
      return settings.conditions
        .map(
          ({ column, comparison, value }) => `${column} ${COMPARISONS[comparison]} ${isUnary(comparison) ? "" : value}`,
        )
        .join(settings.any ? " or " : " and ");
    case "join":
      return settings.keys.map(({ left, right }) => `${left} = ${right}`).join(", ");
    case "operator": {
      const isKey = ({ required, name, isArray }: Field) => !isArray && (required || name === "k");
      const fields = operatorOf(settings, library)?.fields.filter(isKey) ?? [];
      return fields.map((field) => `${field.name} = ${itemsOf(field, settings.values).join()}`).join(", ") || width;
    }
    default:
      return width;
  }
}
