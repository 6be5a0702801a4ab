/** Completion of the catalog's names. */

import type { Completion, CompletionContext, CompletionResult } from "@codemirror/autocomplete";
import { fullName, loadParameters, parametersOf, type Feature, type ParameterRow, type Table } from "../api/catalog";
import type { Client } from "../api/client";
import { identifier, parseName, sameName, type Name } from "../sql/text";
import { isBare, keywords } from "./language";

export interface Vocabulary {
  tables: Table[];
  features: Feature[];
  columns: Record<"table_name" | "column_name" | "data_type", string>[];
  functions: Record<"name" | "signature", string>[];
  parameters: ParameterRow[];
}

const COMMON_FUNCTIONS =
  `abs approx_percentile_cont array_agg avg coalesce concat count date_part date_trunc lag lead length
  lower max median min now nullif rank round row_number stddev substr sum to_timestamp trim upper`.split(/\s+/);

export async function loadWords(client: Client, signal: AbortSignal) {
  const sql = "SELECT table_name, column_name, data_type FROM information_schema.columns";
  const [columns, functions, parameters] = await Promise.all([
    client.sql<Vocabulary["columns"][number]>(sql, { signal }),
    client.sql<Vocabulary["functions"][number]>("SHOW FUNCTIONS", { signal }),
    loadParameters(client, signal),
  ]);
  return { columns: columns.rows, functions: functions.rows, parameters };
}

/** A name with quotes only where it needs them. */
const typed = (name: Name) => name.map((part) => (isBare(part) ? part : identifier(part))).join(".");

/** A name as it is typed in the default schema. */
const local = (name: Name) => (name[0] === "main" ? name.slice(name[1] === "default" ? 2 : 1) : name);

const named = (name: Name, detail: string, boost = 0): Completion => ({
  label: name.join("."),
  apply: typed(name),
  detail,
  boost,
});

/** What may follow `qualifier` and a dot, or with no qualifier what may stand alone. */
export function suggestions(words: Vocabulary, script: string, qualifier: Name): Completion[] {
  const mentions = (name: string) => script.toLowerCase().includes(name.toLowerCase());
  const columnsOf = (isWanted: (table: string) => boolean) =>
    words.columns
      .filter((each) => isWanted(each.table_name))
      .map((each) => named([each.column_name], each.data_type, 2));
  const last = qualifier.at(-1);
  if (last === undefined) {
    const called = words.functions.filter(({ name }) => mentions(`${name}(`));
    return [
      ...columnsOf(mentions),
      ...words.tables.map(({ name, type }) => named(local(name), type.includes("VIEW") ? "view" : "table", 1)),
      ...words.functions.map(({ name, signature }) => ({ ...named([name], "table function"), info: signature })),
      ...called
        .flatMap(({ name }) => parametersOf([name], words.parameters))
        .map(({ name, type }) => ({ label: `${name} =>`, apply: `${name} => `, detail: type, boost: 1 })),
      ...COMMON_FUNCTIONS.map((label) => ({ label, detail: "function" })),
      ...keywords.map((label) => ({ label, boost: -1 })),
    ];
  }
  // After a catalog come its schemas, after a schema its tables, and after a table its columns.
  const children = words.tables.flatMap(({ name }) => {
    const at = name.slice(0, -1).findIndex((part) => sameName(part, last));
    return at < 0 ? [] : [named(name.slice(at + 1, at + 2), at === 0 ? "schema" : "table")];
  });
  const tableColumns = columnsOf((table) => sameName(table, last));
  // Anything else is taken for an alias.
  return children.length + tableColumns.length > 0 ? [...children, ...tableColumns] : columnsOf(mentions);
}

export function complete(words: Vocabulary, context: CompletionContext): CompletionResult | null {
  const word = context.matchBefore(/[\p{L}\d_]*/u);
  if (!word || /^\d/.test(word.text)) return null;
  const before = context.state.sliceDoc(Math.max(0, word.from - 500), word.from);
  const result = (options: Completion[]) => ({ from: word.from, options, validFor: /^[\p{L}\d_]*$/u });
  if (context.tokenBefore(["LineComment", "BlockComment", "QuotedIdentifier"])) return null;

  const script = context.state.doc.toString();
  if (context.tokenBefore(["String"])) {
    // Table functions take features and columns as strings in arrays.
    if (!/array\([^()]*'$/i.test(before)) return null;
    const features = words.features.map((each) => named(local(parseName(fullName(each))), "feature"));
    const columns = suggestions(words, script, [""]).map((each) => ({ ...each, apply: each.label }));
    return result(
      [...features, ...columns].map((each) => ({ ...each, apply: String(each.apply).replaceAll("'", "''") })),
    );
  }
  // The dotted name before the word, such as `main.sales.`.
  const qualifier = /((?:(?:[\p{L}_][\p{L}\d_]*|"[^"]*"|`[^`]*`)\.)+)$/u.exec(before)?.[1];
  if (!qualifier && !word.text && !context.explicit) return null;
  return result(suggestions(words, script, qualifier ? parseName(qualifier.slice(0, -1)) : []));
}
