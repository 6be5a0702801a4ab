/** One step as a query over its inputs. */

import type { Operator } from "../api/catalog";
import type { Column } from "../api/client";
import {
  identifier,
  isNumber,
  isNumericType,
  number,
  parseName,
  qualified,
  sameName,
  string,
  written,
} from "../sql/text";
import { literalOf, problemOf, REQUIRED, type Values } from "./fields";
import type { Condition, Settings, SettingsOf } from "./flow";
import { isUnary, operatorOf, portsOf, tableParameter, type Library } from "./steps";

/** A step that the user has yet to finish. */
export class Incomplete extends Error {}

export interface Input {
  /** What the WITH clause calls it. */
  alias: string;
  columns: Column[];
}

function columnOf(input: Input, name: string): Column {
  const column = input.columns.find((each) => sameName(each.name, name));
  if (!column) throw new Incomplete(name ? `The input has no column “${name}”` : "Choose a column");
  return column;
}

function predicate(input: Input, { column, comparison, value }: Condition): string {
  const { name, type } = columnOf(input, column);
  if (isUnary(comparison)) return `${identifier(name)} ${comparison}`;
  if (comparison === "contains" || comparison === "starts_with") {
    const text = type === "STRING" ? identifier(name) : `CAST(${identifier(name)} AS STRING)`;
    return `${comparison}(${text}, ${string(value)})`;
  }
  if (type !== "STRING" && value.trim() === "") throw new Incomplete(`Enter a value for “${name}”`);
  if (isNumericType(type) && !isNumber(value)) throw new Incomplete(`“${name}” takes a number`);
  const literal = isNumericType(type) ? number(value) : type === "BOOLEAN" ? String(value === "true") : string(value);
  return `${identifier(name)} ${comparison} ${literal}`;
}

function filter({ any, conditions }: SettingsOf<"filter">, input: Input): string {
  if (conditions.length === 0) throw new Incomplete("Add a condition");
  const predicates = conditions.map((condition) => predicate(input, condition));
  return `SELECT * FROM ${input.alias} WHERE ${predicates.join(any ? " OR " : " AND ")}`;
}

function select({ columns }: SettingsOf<"select">, input: Input): string {
  if (columns.length === 0) throw new Incomplete("Choose columns");
  const names = columns.map(({ name, alias }) => alias || name);
  const twice = names.find((name, index) => names.findIndex((other) => sameName(name, other)) < index);
  if (twice !== undefined) throw new Incomplete(`Two columns are called “${twice}”`);
  const items = columns.map(
    ({ name, alias }) => identifier(columnOf(input, name).name) + (alias ? ` AS ${identifier(alias)}` : ""),
  );
  return `SELECT ${items.join(", ")} FROM ${input.alias}`;
}

/** Two keys of the same name become one column. Any other name that both sides have gets `_right` on the right. */
function join({ how, keys }: SettingsOf<"join">, left: Input, right: Input): string {
  if (keys.length === 0) throw new Incomplete("Add a pair of columns");

  // Build the condition of each pair of keys.
  const pairs = keys.map((key) => {
    const l = columnOf(left, key.left);
    const r = columnOf(right, key.right);
    // Compare a number and a string as strings: an operator's `id` is always one, and not every string is a number.
    const isMixed = (l.type === "STRING") !== (r.type === "STRING") && [l, r].some(({ type }) => isNumericType(type));
    const side = (alias: string, { name, type }: Column) =>
      isMixed && type !== "STRING" ? `CAST(${alias}.${identifier(name)} AS STRING)` : `${alias}.${identifier(name)}`;
    return { l, r, equality: `${side("l", l)} = ${side("r", r)}`, isShared: !isMixed && sameName(l.name, r.name) };
  });

  // Select the left columns. A merged key comes from the right in a row that has no left side.
  const shared = pairs.filter((pair) => pair.isShared);
  const items = left.columns.map((column) => {
    const name = identifier(column.name);
    const other = shared.find(({ l }) => l === column)?.r;
    const mayBeAbsent = other && (how === "RIGHT" || how === "FULL");
    return mayBeAbsent ? `coalesce(l.${name}, r.${identifier(other.name)}) AS ${name}` : `l.${name}`;
  });

  // Select the other right columns, and rename those whose names are taken.
  const taken = [...left.columns, ...right.columns].map(({ name }) => name);
  for (const { name } of right.columns.filter((column) => !shared.some(({ r }) => r === column))) {
    let alias = name;
    if (left.columns.some((column) => sameName(column.name, name))) {
      while (taken.some((other) => sameName(other, alias))) alias += "_right";
      taken.push(alias);
    }
    items.push(`r.${identifier(name)}${alias === name ? "" : ` AS ${identifier(alias)}`}`);
  }
  return [
    `SELECT ${items.join(", ")}`,
    `FROM ${left.alias} AS l ${how} JOIN ${right.alias} AS r`,
    `ON ${pairs.map((pair) => pair.equality).join(" AND ")}`,
  ].join("\n    ");
}

function call(operator: Operator, values: Values, input?: Input): string {
  const table = tableParameter(operator);
  const given = table && input ? [`${written([table.name])} => TABLE(${input.alias})`] : [];
  for (const field of operator.fields) {
    const problem = problemOf(field, values, input?.columns);
    if (problem) throw new Incomplete(problem === REQUIRED ? `Set “${field.title}”` : `${field.title}: ${problem}`);
    // A field may be optional in the form, while its parameter has no DEFAULT.
    const isNeeded = operator.parameters.some(({ name, optional }) => sameName(name, field.name) && !optional);
    const absent = field.type === "boolean" && !field.isArray ? "false" : "NULL";
    const literal = literalOf(field, values) ?? (isNeeded ? absent : undefined);
    if (literal !== undefined) given.push(`${written([field.name])} => ${literal}`);
  }
  const list = given.length > 0 ? `\n      ${given.join(",\n      ")}\n    ` : "";
  return `SELECT * FROM ${written(parseName(operator.function))}(${list})`;
}

/**
 * A step's query. Its lines are already indented for a WITH clause, since indenting the finished text would change
 * multi-line string literals.
 */
export function compile(settings: Settings, inputs: (Input | undefined)[], library: Library): string {
  const ports = portsOf(settings, library);
  const input = (port: number) => {
    if (!inputs[port]) throw new Incomplete(`Connect the ${ports[port]?.toLowerCase() ?? "input"}`);
    return inputs[port];
  };
  switch (settings.kind) {
    case "table":
      return `SELECT * FROM ${qualified(settings.name)}`;
    case "filter":
      return filter(settings, input(0));
    case "select":
      return select(settings, input(0));
    case "join":
      return join(settings, input(0), input(1));
    default: {
      const operator = operatorOf(settings, library);
      if (!operator) throw new Error("This operator is no longer registered, or you may not call it.");
      return call(operator, settings.values, ports.length > 0 ? input(0) : undefined);
    }
  }
}
