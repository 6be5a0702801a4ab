/** An operator's form: its fields, read from the JSON Schema in its YAML, and their values as SQL. */

import type { Column } from "../api/client";
import { array, isIntegerType, isNumber, number, sameName, string } from "../sql/text";

/** A field's value. A number is kept as the text that was typed. */
export type Value = string | boolean | string[];
export type Values = Record<string, Value>;

export interface Choice {
  value: string;
  label: string;
  note?: string;
}

export interface Field {
  name: string;
  title: string;
  description?: string;
  placeholder?: string;
  /** A widget that the YAML can name, or `list` for an array that has no choices. */
  widget: string;
  /** The JSON Schema type of the value, or of an array's items. */
  type: string;
  isArray: boolean;
  required: boolean;
  default?: Value;
  choices?: Choice[] | "columns";
  limits: Limits;
}

const LIMITS = [
  "minimum",
  "maximum",
  "exclusiveMinimum",
  "exclusiveMaximum",
  "minLength",
  "maxLength",
  "minItems",
  "maxItems",
] as const;
type Limits = Partial<Record<(typeof LIMITS)[number] | "step" | "rows", number>>;

export interface Parameter {
  name: string;
  type: string;
  optional: boolean;
}

// The server checks only the keys that it knows, so the rest may hold anything.
const record = (value: unknown) => (typeof value === "object" && value ? (value as Record<string, unknown>) : {});
const list = (value: unknown) => (Array.isArray(value) ? (value as unknown[]) : undefined);
const text = (value: unknown) => (["string", "number", "boolean"].includes(typeof value) ? String(value) : undefined);

function choice(option: unknown): Choice {
  const value = text(record(option).value ?? option) ?? "";
  return { value, label: text(record(option).label) ?? value };
}

export function fieldsOf(config: unknown, parameters: Parameter[]): Field[] {
  return Object.entries(record(record(config).properties)).map(([name, described]) => {
    const property = record(described);
    const ui = record(property["x-ui"]);
    const isArray = property.type === "array";
    const item = isArray ? record(property.items) : property;
    const source = record(ui.optionsSource);
    const choices = source.type === "inputColumns" ? "columns" : list(source.values ?? item.enum)?.map(choice);

    // The parameter's SQL type narrows `number` to integer, and gives the type where the schema has none.
    const declared = parameters.find((each) => sameName(each.name, name))?.type.replace(/^ARRAY<(.*)>$/, "$1") ?? "";
    const implied = /^(FLOAT|DOUBLE|DECIMAL)/.test(declared) ? "number" : declared === "BOOLEAN" ? "boolean" : "string";
    const type = isIntegerType(declared) ? "integer" : (text(item.type) ?? implied);

    // The widget for a single value, unless the YAML names one.
    const single = choices ? "select" : type === "boolean" ? "checkbox" : type === "string" ? "input" : "number";
    const limits = { ...Object.fromEntries(LIMITS.map((key) => [key, property[key] ?? item[key]])), ...ui };
    const fallback = property.default;
    return {
      name,
      title: text(property.title) ?? name,
      description: text(property.description),
      placeholder: text(ui.placeholder),
      widget: text(ui.widget) ?? (isArray ? (choices ? "multi-select" : "list") : single),
      type,
      isArray,
      required: list(record(config).required)?.includes(name) ?? false,
      default: typeof fallback === "boolean" ? fallback : (list(fallback)?.map(String) ?? text(fallback)),
      choices,
      limits: Object.fromEntries(Object.entries(limits).filter(([, limit]) => typeof limit === "number")),
    };
  });
}

/** What the form shows: what was set, or else the default. A required checkbox starts unticked. */
export function valueOf(field: Field, values: Values): Value | undefined {
  if (Object.hasOwn(values, field.name)) return values[field.name];
  if (field.default !== undefined) return field.default;
  if (field.type === "boolean" && !field.isArray && field.required) return false;
  return undefined;
}

/** The value as a list: one item if it is not an array, and none if it is not set. */
export function itemsOf(field: Field, values: Values): string[] {
  const value = valueOf(field, values) ?? [];
  return (Array.isArray(value) ? value : [String(value)]).filter((item) => item !== "");
}

function itemProblem({ type, choices, limits }: Field, item: string, columns?: Column[]): string | undefined {
  if (choices === "columns") {
    return columns?.some(({ name }) => sameName(name, item)) === false
      ? `The input has no column “${item}”`
      : undefined;
  }
  if (choices && !choices.some(({ value }) => value === item)) return `“${item}” is not one of the choices`;
  if (type === "boolean") return ["true", "false"].includes(item) ? undefined : "Must be true or false";
  const { minimum = -Infinity, maximum = Infinity, minLength = 0, maxLength = Infinity } = limits;
  const { exclusiveMinimum = -Infinity, exclusiveMaximum = Infinity } = limits;
  if (type !== "number" && type !== "integer") {
    const { length } = Array.from(item);
    if (length < minLength) return `Must have at least ${minLength} characters`;
    return length > maxLength ? `Must have at most ${maxLength} characters` : undefined;
  }
  if (!isNumber(item)) return "Must be a number";
  const value = Number(item);
  if (type === "integer" && !Number.isInteger(value)) return "Must be a whole number";
  if (value < minimum) return `Must be at least ${minimum}`;
  if (value > maximum) return `Must be at most ${maximum}`;
  if (value <= exclusiveMinimum) return `Must be above ${exclusiveMinimum}`;
  return value >= exclusiveMaximum ? `Must be below ${exclusiveMaximum}` : undefined;
}

export const REQUIRED = "Required";

/** Why the field's value is invalid, if it is. `columns` are the input's, if they are known. */
export function problemOf(field: Field, values: Values, columns?: Column[]): string | undefined {
  const items = itemsOf(field, values);
  const { minItems = 0, maxItems = Infinity } = field.limits;
  if (items.length === 0) return field.required ? REQUIRED : undefined;
  if (items.length < minItems) return `Needs at least ${minItems} items`;
  if (items.length > maxItems) return `Takes at most ${maxItems} items`;
  return items.map((item) => itemProblem(field, item, columns)).find(Boolean);
}

/** The field's value as a SQL literal, or `undefined` if it is not set. */
export function literalOf(field: Field, values: Values): string | undefined {
  const literals = itemsOf(field, values).map((item) => {
    if (field.type === "boolean") return String(item === "true");
    return field.type === "number" || field.type === "integer" ? number(item) : string(item);
  });
  return field.isArray && literals.length > 0 ? array(literals) : literals[0];
}
