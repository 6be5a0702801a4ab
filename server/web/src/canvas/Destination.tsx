import { useCallback } from "react";
import { useLoad } from "../api/hooks";
import { useWorkspace } from "../api/workspace";
import { Check, Labelled, Select, Text } from "../controls/inputs";
import { Failure } from "../controls/states";
import { parseName, qualified, written } from "../sql/text";

/** Where a new table or view goes. */
export interface Target {
  schema: string;
  name: string;
  replace: boolean;
}

export const NEW_TARGET: Target = { schema: "main.default", name: "", replace: false };

export const nameOf = ({ schema, name }: Target) => [...parseName(schema), name.trim()];

export const creation = (kind: "TABLE" | "VIEW", target: Target, query: string) =>
  `CREATE ${target.replace ? "OR REPLACE " : ""}${kind} ${qualified(nameOf(target))} AS ${query}`;

export function Destination({ target, onChange }: { target: Target; onChange: (target: Target) => void }) {
  const { client } = useWorkspace();
  const schemas = useLoad(
    useCallback(
      async (signal: AbortSignal) => {
        const sql = "SELECT catalog_name, schema_name FROM information_schema.schemata ORDER BY 1, 2";
        const { rows } = await client.sql<{ catalog_name: string; schema_name: string }>(sql, { signal });
        return rows.map((row) => written([row.catalog_name, row.schema_name]));
      },
      [client],
    ),
  );
  const choices = (schemas.value ?? []).map((value) => ({ value, label: value }));
  return (
    <>
      <Labelled label="Name">
        {(id) => (
          <Text
            id={id}
            required
            pattern=".*\S.*"
            value={target.name}
            onChange={(name) => onChange({ ...target, name })}
          />
        )}
      </Labelled>
      <Labelled label="Schema">
        {(id) => (
          <Select
            id={id}
            choices={choices}
            value={target.schema}
            onChange={(schema) => onChange({ ...target, schema })}
          />
        )}
      </Labelled>
      {schemas.error && <Failure error={schemas.error} />}
      <Check
        label="Replace it if it exists"
        checked={target.replace}
        onChange={(replace) => onChange({ ...target, replace })}
      />
    </>
  );
}
