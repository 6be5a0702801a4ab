/** A whole flow as SQL. Each step is compiled against the columns that the server reports for its inputs. */

import { asError, type Column } from "../api/client";
import { compile, Incomplete, type Input } from "./compile";
import { lineage, type Flow, type Step } from "./flow";
import type { Library } from "./steps";

export interface Ready extends Input {
  state: "ready";
  /** The WITH clause that defines `alias` and all that it reads. */
  prelude: string;
  sql: string;
}

export type Plan = Ready | { state: "incomplete"; message: string } | { state: "failed"; error: Error };
export type Plans = ReadonlyMap<string, Plan>;

const aliasOf = (step: Step) => `${step.settings.kind}_${step.id}`;

export function ready(plans: Plans | undefined, id: string | null | undefined): Ready | undefined {
  const plan = id ? plans?.get(id) : undefined;
  return plan?.state === "ready" ? plan : undefined;
}

export async function planFlow(
  flow: Flow,
  library: Library,
  describe: (query: string) => Promise<Column[]>,
): Promise<Plans> {
  const plans = new Map<string, Plan>();
  const queries = new Map<Step, string>();
  const planStep = async (step: Step): Promise<Plan> => {
    if (step.inputs.some((input) => input !== null && !ready(plans, input))) {
      throw new Incomplete("Waiting for an earlier step");
    }
    const inputs = step.inputs.map((input) => ready(plans, input));
    queries.set(step, compile(step.settings, inputs, library));
    const parts = lineage(flow, step.id).map((each) => `  ${aliasOf(each)} AS (\n    ${queries.get(each) ?? ""}\n  )`);
    const alias = aliasOf(step);
    const prelude = `WITH\n${parts.join(",\n")}`;
    const sql = `${prelude}\nSELECT * FROM ${alias}`;
    return { state: "ready", alias, prelude, sql, columns: await describe(sql) };
  };
  // Plan each step once, after its inputs.
  for (const step of new Set(flow.flatMap(({ id }) => lineage(flow, id)))) {
    const unready = (error: unknown): Plan =>
      error instanceof Incomplete
        ? { state: "incomplete", message: error.message }
        : { state: "failed", error: asError(error) };
    plans.set(step.id, await planStep(step).catch(unready));
  }
  return plans;
}
