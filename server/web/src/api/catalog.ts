/** What the user may use, as the server reports it. */

import { fieldsOf, type Field, type Parameter } from "../flow/fields";
import { parseName, sameName, written, type Name } from "../sql/text";
import type { Client } from "./client";

export interface Table {
  name: Name;
  type: string;
  comment: string | null;
}

export interface Operator {
  title: string;
  /** As `SHOW OPERATORS` spells it. */
  function: string;
  comment: string | null;
  parameters: Parameter[];
  fields: Field[];
}

/** The columns of `information_schema.features` that the Designer uses. */
export interface Feature {
  name: string;
  schema: string;
  kind: "aggregate" | "request" | "derived";
  definition: string;
  source: string | null;
  filter: string | null;
  entity_columns: string[];
  timeseries: string | null;
  comment: string | null;
  data_type: string | null;
  request: { name: string } | null;
  /** Null if the source cannot be read. */
  input_columns: string[] | null;
  /** The full names of the tables and features that it reads. */
  uses: string[];
  /** `name` is null for an object that the user may not see. */
  used_by: { kind: string; name: string | null }[];
  online_in: string | null;
}

/** A row of `information_schema.parameters`. */
export interface ParameterRow {
  /** Null, like the schema, for a built-in function. */
  function_catalog: string | null;
  function_schema: string | null;
  function_name: string;
  parameter_name: string;
  data_type: string;
  is_optional: boolean;
}

export const fullName = (object: { schema: string; name: string }) =>
  written([...parseName(object.schema), object.name]);

/** A name for display, without the default catalog and schema. */
export const shortName = (name: Name) =>
  (name.length === 3 && name[0] === "main" ? name.slice(name[1] === "default" ? 2 : 1) : name).join(".");

export async function loadTables(client: Client, signal: AbortSignal): Promise<Table[]> {
  type Listed = Record<`table_${"catalog" | "schema" | "name" | "type"}`, string> & { comment: string | null };
  const { rows } = await client.sql<Listed>("SELECT * FROM information_schema.tables ORDER BY 1, 2, 3", { signal });
  return rows.map((row) => ({
    name: [row.table_catalog, row.table_schema, row.table_name],
    type: row.table_type,
    comment: row.comment,
  }));
}

export async function loadParameters(client: Client, signal: AbortSignal): Promise<ParameterRow[]> {
  const sql = "SELECT * FROM information_schema.parameters ORDER BY ordinal_position";
  return (await client.sql<ParameterRow>(sql, { signal })).rows;
}

/** The parameters of the function that `name` means in the default schema. It is a full name, or has one part. */
export function parametersOf(name: Name, all: ParameterRow[]): Parameter[] {
  const rowsOf = (wanted: Name) =>
    all.filter((row) => {
      const parts = [row.function_catalog, row.function_schema, row.function_name].filter((part) => part !== null);
      return sameName(written(parts), written(wanted));
    });
  // A function of the default schema hides a built-in one of the same name.
  const inDefaultSchema = name.length === 1 ? rowsOf(["main", "default", ...name]) : [];
  const rows = inDefaultSchema.length > 0 ? inDefaultSchema : rowsOf(name);
  return rows.map((row) => ({ name: row.parameter_name, type: row.data_type, optional: row.is_optional }));
}

export async function loadOperators(client: Client, signal: AbortSignal): Promise<Operator[]> {
  type Listed = Record<"name" | "function" | "config", string>;
  const [operators, allParameters] = await Promise.all([
    client.sql<Listed>("SHOW OPERATORS", { signal }),
    loadParameters(client, signal),
  ]);
  const describe = async (row: Listed): Promise<Operator> => {
    const name = parseName(row.function);
    const sql = `DESCRIBE FUNCTION ${written(name)}`;
    const [about] = (await client.sql<{ comment: string | null }>(sql, { signal })).rows;
    const parameters = parametersOf(name, allParameters);
    const fields = fieldsOf(JSON.parse(row.config), parameters);
    return { title: row.name, function: row.function, comment: about?.comment ?? null, parameters, fields };
  };
  return Promise.all(operators.rows.map(describe));
}

export async function loadFeatures(client: Client, signal: AbortSignal): Promise<Feature[]> {
  const sql = 'SELECT * FROM information_schema.features ORDER BY "schema", "name"';
  return (await client.sql<Feature>(sql, { signal })).rows;
}
