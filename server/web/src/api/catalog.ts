/** What the user may use, as the server reports it. */

import { fieldsOf, parametersOf, type Field, type Parameter } from "../flow/fields";
import { parseName, written, type Name } from "../sql/text";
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

/** A row of `information_schema.features`. */
export interface Feature {
  name: string;
  schema: string;
  definition: string;
  source: string | null;
  filter: string | null;
  entity: string | null;
  timeseries: string | null;
  comment: string | null;
  data_type: string | null;
  depends_on: string | null;
  source_columns: string | null;
  dependants: string | null;
  online_in: string | null;
}

export const fullName = (object: { schema: string; name: string }) =>
  written([...parseName(object.schema), object.name]);

/** Without the default schema, where most things are. */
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

export async function loadOperators(client: Client, signal: AbortSignal): Promise<Operator[]> {
  type Listed = Record<"name" | "function" | "config", string>;
  const describe = async (row: Listed): Promise<Operator> => {
    const sql = `DESCRIBE FUNCTION ${written(parseName(row.function))}`;
    const [about] = (await client.sql<{ signature: string; comment: string | null }>(sql, { signal })).rows;
    const parameters = parametersOf(about?.signature ?? "");
    const fields = fieldsOf(JSON.parse(row.config), parameters);
    return { title: row.name, function: row.function, comment: about?.comment ?? null, parameters, fields };
  };
  return Promise.all((await client.sql<Listed>("SHOW OPERATORS", { signal })).rows.map(describe));
}

export async function loadFeatures(client: Client, signal: AbortSignal): Promise<Feature[]> {
  const sql = 'SELECT * FROM information_schema.features ORDER BY "schema", "name"';
  return (await client.sql<Feature>(sql, { signal })).rows;
}
