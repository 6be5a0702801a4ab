/** What a feature is computed from, and the query that looks it up by key. */

import { fullName, type Feature } from "../api/catalog";
import type { Client, Column } from "../api/client";
import { array, identifier, parseName, sameName, string, written } from "../sql/text";

export const featureNamed = (all: Feature[], name: string) =>
  all.find((each) => sameName(fullName(each), written(parseName(name))));

/** The features that a derived one reads directly. */
export const inputsOf = (feature: Feature, all: Feature[]) =>
  feature.kind === "derived" ? feature.uses.flatMap((name) => featureNamed(all, name) ?? []) : [];

/** The aggregate and request features that `feature` is computed from, or itself if it is one. */
export function leavesOf(feature: Feature, all: Feature[]): Feature[] {
  const reached = new Set([feature]);
  // The loop also visits what it adds to the set.
  for (const each of reached) inputsOf(each, all).forEach((input) => reached.add(input));
  return [...reached].filter((each) => inputsOf(each, all).length === 0);
}

/** The column that a REQUEST feature takes. */
export const requestOf = ({ request, data_type }: Feature): Column | undefined =>
  request ? { name: request.name, type: data_type ?? "STRING" } : undefined;

/** The columns that a look-up has to be given. */
export async function keysOf(leaves: Feature[], client: Client, signal: AbortSignal): Promise<Column[]> {
  const keysOfLeaf = async (leaf: Feature) => {
    if (leaf.kind !== "aggregate") return requestOf(leaf) ?? [];
    // The result of compute_features starts with the entity's columns, which gives their types.
    const columns = await client.describe(`SELECT * FROM compute_features(array(${string(fullName(leaf))}))`, signal);
    return columns.slice(0, leaf.entity_columns.length);
  };
  const all = (await Promise.all(leaves.map(keysOfLeaf))).flat();
  // Features may share a key, which is asked for once.
  return all.filter((column, index) => all.findIndex(({ name }) => sameName(name, column.name)) === index);
}

/** Reads the online store if `time` is null. Otherwise reads the source as of `time`, or now if that is empty. */
export function lookupSql(feature: string, keys: (Column & { value: string })[], time: string | null): string {
  const items = keys.map(({ name, type, value }) => `CAST(${string(value)} AS ${type}) AS ${identifier(name)}`);
  const features = array([string(feature)]);
  if (time === null) return `SELECT * FROM online_features(TABLE(SELECT ${items.join(", ")}), ${features})`;
  items.push(`${time.trim() ? `CAST(${string(time.trim())} AS TIMESTAMP)` : "now()"} AS _as_of`);
  return `SELECT * FROM training_set(TABLE(SELECT ${items.join(", ")}), ${features}, timeseries_column => '_as_of')`;
}
