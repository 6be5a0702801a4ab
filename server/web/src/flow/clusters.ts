/** The queries behind the charts of a step whose rows have a `cluster_id`. */

import { array, identifier, isNumericType, sameName, string } from "../sql/text";
import { itemsOf, literalOf, problemOf, type Field, type Values } from "./fields";
import { lineage, type Flow, type Step } from "./flow";
import { ready, type Plans, type Ready } from "./plan";
import { operatorOf, type Library } from "./steps";

export const SAMPLE_POINTS = 2000;

export interface Scatter {
  /** The numeric columns, starting with those that the clustering used. */
  axes: string[];
  /** Gives `cluster`, its full `size`, a `label`, and `v0`, `v1` and so on for the axes. */
  sql: string;
}

export interface Elbow {
  /** The step and the field that choosing a k sets. */
  step: Step;
  field: Field;
  k: number;
  sql: string;
}

/** The call of a clustering operator that a step's `cluster_id` comes from. */
interface Origin {
  step: Step;
  input: Ready;
  fields: Field[];
  values: Values;
  columns: string[];
  idColumn?: string;
}

const has = (plan: Ready | undefined, name: string) => plan?.columns.some((each) => sameName(each.name, name)) ?? false;

/** Centroids have a `cluster_id` too, but a row there is not a member. */
export const hasClusters = (plan?: Ready) => has(plan, "cluster_id") && !(has(plan, "size") && has(plan, "sse"));

function originOf(flow: Flow, id: string, plans: Plans, library: Library): Origin | undefined {
  const step = lineage(flow, id).findLast(
    (each) => each.settings.kind === "operator" && hasClusters(ready(plans, each.id)),
  );
  const input = ready(plans, step?.inputs[0]);
  if (step?.settings.kind !== "operator" || !input) return undefined;
  const fields = operatorOf(step.settings, library)?.fields ?? [];
  const { values } = step.settings;
  // The columns chosen in the field of this name, or else in the first column field of the same shape.
  const chosen = (name: string, isArray: boolean) => {
    const candidates = fields.filter((field) => field.choices === "columns" && field.isArray === isArray);
    const field = candidates.find((each) => sameName(each.name, name)) ?? candidates[0];
    return field ? itemsOf(field, values) : [];
  };
  return { step, input, fields, values, columns: chosen("columns", true), idColumn: chosen("id_column", false)[0] };
}

/**
 * One query gives the sizes and the points, so that they agree even if the operator is random.
 * The sample takes every nth row of each cluster: the operator sees all rows, and no cluster is left out.
 */
function scatter(plan: Ready, origin?: Origin): Scatter {
  const isAxis = (name: string) => !["cluster_id", "id"].includes(name.toLowerCase());
  const numeric = ({ columns }: Ready) =>
    columns.filter(({ name, type }) => isNumericType(type) && isAxis(name)).map(({ name }) => name);

  // If the operator returns only ids, join its input on them to get the dropped columns back.
  const dropped = origin && has(plan, "id") ? numeric(origin.input).filter((name) => !has(plan, name)) : [];
  const key = dropped.length > 0 && origin?.idColumn !== undefined ? identifier(origin.idColumn) : undefined;
  const isUsed = (name: string) => origin?.columns.some((column) => sameName(column, name)) ?? false;
  const axes = [...numeric(plan), ...(key ? dropped : [])].sort((a, b) => Number(isUsed(b)) - Number(isUsed(a)));

  const labelColumn = has(plan, "id") ? "id" : plan.columns.find(({ type }) => type === "STRING")?.name;
  const label = labelColumn === undefined ? "NULL" : `r.${identifier(labelColumn)}`;
  const values = axes.map((name, index) => `, ${has(plan, name) ? "r" : "i"}.${identifier(name)} AS v${index}`);
  // Grouped, so that an id that occurs twice does not inflate the sizes.
  const restored = dropped.map((name) => `avg(${identifier(name)}) AS ${identifier(name)}`).join(", ");
  const inputs =
    key && origin
      ? ` LEFT JOIN (SELECT CAST(${key} AS STRING) AS _tarn_id, ${restored} FROM ${origin.input.alias} GROUP BY 1) AS i` +
        " ON i._tarn_id = CAST(r.id AS STRING)"
      : "";
  const order = [...axes.map((_, index) => `v${index}`).slice(0, 2), "label"].join(", ");
  const sql = `${plan.prelude},
  members AS (SELECT r.cluster_id AS cluster, CAST(${label} AS STRING) AS label${values.join("")} FROM ${plan.alias} AS r${inputs}),
  counted AS (
    SELECT *, count(*) OVER (PARTITION BY cluster) AS size, count(*) OVER () AS total,
      CAST(row_number() OVER (PARTITION BY cluster ORDER BY ${order}) AS BIGINT) - 1 AS place
    FROM members
  )
SELECT * FROM counted WHERE place % ((total + ${SAMPLE_POINTS - 1}) DIV ${SAMPLE_POINTS}) = 0 ORDER BY place, cluster`;
  return { axes, sql };
}

/** The query that scores other values of k, if the operator has a k. */
function elbow({ step, input, fields, values, columns }: Origin): Elbow | undefined {
  const field = fields.find(({ name }) => /^(k|n(um)?_clusters)$/i.test(name));
  if (!field || columns.length === 0) return undefined;
  const k = Number(itemsOf(field, values)[0]);
  // Try 1 to 10 and the neighbours of the current k, as far as the field's limits allow.
  const candidates = new Set([...Array.from({ length: 10 }, (_, index) => index + 1), k - 1, k, k + 1]);
  const allowed = [...candidates].filter((each) => each >= 1 && !problemOf(field, { [field.name]: String(each) }));
  // Pass on the settings that k_means_scores also takes.
  const shared = Object.entries({ standardize: "boolean", nulls: "string", seed: "integer" }).flatMap(
    ([name, type]) => {
      const declared = fields.find((each) => sameName(each.name, name) && each.type === type);
      const literal = declared && literalOf(declared, values);
      return literal === undefined ? [] : [`, ${name} => ${literal}`];
    },
  );
  const given = [`TABLE(${input.alias})`, array(columns.map(string)), array(allowed.map(String))].join(", ");
  const sql = `${input.prelude}\nSELECT * FROM k_means_scores(${given}${shared.join("")}) ORDER BY k`;
  return { step, field, k, sql };
}

export function chartsOf(flow: Flow, id: string, plans: Plans, library: Library) {
  const plan = ready(plans, id);
  if (!plan || !hasClusters(plan)) return undefined;
  const origin = originOf(flow, id, plans, library);
  return { scatter: scatter(plan, origin), elbow: origin && elbow(origin) };
}
