/** What a feature is computed from, and the query that looks it up by key. */

import { fullName, type Feature } from "../api/catalog";
import type { Client, Column } from "../api/client";
import { array, identifier, parseList, parseName, sameName, string, written } from "../sql/text";

export const featureNamed = (all: Feature[], name: string) =>
  all.find((each) => sameName(fullName(each), written(parseName(name))));

/** The features that a derived one reads directly. */
export const inputsOf = (feature: Feature, all: Feature[]) =>
  feature.source === null ? parseList(feature.depends_on).flatMap((name) => featureNamed(all, name) ?? []) : [];

/** The features with a source or a request that `feature` comes down to. */
export function leavesOf(feature: Feature, all: Feature[]): Feature[] {
  const reached = new Set([feature]);
  for (const each of reached) inputsOf(each, all).forEach((input) => reached.add(input));
  return [...reached].filter((each) => inputsOf(each, all).length === 0);
}

/** The column that a REQUEST feature takes. */
export function requestOf({ definition, data_type }: Feature): Column | undefined {
  const name = /^REQUEST \(((?:`[^`]*`)+|\S+) /.exec(definition)?.[1];
  return name === undefined ? undefined : { name: parseName(name).join("."), type: data_type ?? "STRING" };
}

/** The columns that a look-up has to be given. */
export async function keysOf(leaves: Feature[], client: Client, signal: AbortSignal): Promise<Column[]> {
  const own = async (leaf: Feature) => {
    if (leaf.source === null) return requestOf(leaf) ?? [];
    const columns = await client.describe(`SELECT * FROM compute_features(array(${string(fullName(leaf))}))`, signal);
    return columns.slice(0, parseList(leaf.entity).length);
  };
  const all = (await Promise.all(leaves.map(own))).flat();
  return all.filter((column, index) => all.findIndex(({ name }) => sameName(name, column.name)) === index);
}

/** From the online store if `time` is null, and else from the source, where an empty time is the present. */
export function lookupSql(feature: string, keys: (Column & { value: string })[], time: string | null): string {
  const items = keys.map(({ name, type, value }) => `CAST(${string(value)} AS ${type}) AS ${identifier(name)}`);
  const features = array([string(feature)]);
  if (time === null) return `SELECT * FROM online_features(TABLE(SELECT ${items.join(", ")}), ${features})`;
  items.push(`${time.trim() ? `CAST(${string(time.trim())} AS TIMESTAMP)` : "now()"} AS _as_of`);
  return `SELECT * FROM training_set(TABLE(SELECT ${items.join(", ")}), ${features}, timeseries_column => '_as_of')`;
}

/** What uses a feature, such as `{ kind: "view", name: "main.default.v" }`. */
export const dependantsOf = (feature: Feature) =>
  parseList(feature.dependants).map((text) => {
    const [, kind = "", name = text] = /^([a-z ]+) (\S+\..*)$/is.exec(text) ?? [];
    return { kind: kind.toLowerCase(), name };
  });
