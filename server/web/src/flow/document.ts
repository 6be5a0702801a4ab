/** Flows as the JSON that is saved. Any client may have written it, so it is checked when it is read. */

import { canConnect, COMPARISONS, find, JOINS, type Flow } from "./flow";

const FORMAT = "tarn-flow-1";

type Check = (value: unknown) => boolean;

const isText: Check = (value) => typeof value === "string";
const isFlag: Check = (value) => typeof value === "boolean";
const isRecord = (value: unknown): value is Record<string, unknown> => typeof value === "object" && value !== null;
const listOf = (check: Check) => (value: unknown) => Array.isArray(value) && value.every(check);
const keyOf = (table: object) => (value: unknown) => typeof value === "string" && Object.hasOwn(table, value);
const shape = (checks: Record<string, Check>) => (value: unknown) =>
  isRecord(value) && Object.entries(checks).every(([key, check]) => check(value[key]));

const isId: Check = (value) => typeof value === "string" && /^\d{1,9}$/.test(value);
const isValues: Check = (values) =>
  isRecord(values) && Object.values(values).every((value) => isText(value) || isFlag(value) || listOf(isText)(value));

const SETTINGS: Record<string, Check> = {
  table: shape({ name: listOf(isText) }),
  filter: shape({
    any: isFlag,
    conditions: listOf(shape({ column: isText, comparison: keyOf(COMPARISONS), value: isText })),
  }),
  select: shape({ columns: listOf(shape({ name: isText, alias: isText })) }),
  join: shape({ how: keyOf(JOINS), keys: listOf(shape({ left: isText, right: isText })) }),
  training_set: shape({ values: isValues }),
  operator: shape({ function: isText, values: isValues }),
};

const isStep = shape({
  id: isId,
  position: shape({ x: Number.isFinite, y: Number.isFinite }),
  inputs: listOf((input) => input === null || isId(input)),
  settings: (settings) =>
    isRecord(settings) && Object.entries(SETTINGS).some(([kind, check]) => settings.kind === kind && check(settings)),
});

export const toDocument = (flow: Flow) => ({ format: FORMAT, steps: flow });

export function fromDocument(document: unknown): Flow {
  if (isRecord(document) && document.format === FORMAT && listOf(isStep)(document.steps)) {
    const flow = document.steps as Flow;
    // Ids must be unique, and each input must be an existing step and make no cycle.
    const isValid = flow.every(
      (step) =>
        find(flow, step.id) === step &&
        step.inputs.every((input) => input === null || (find(flow, input) && canConnect(flow, input, step.id))),
    );
    if (isValid) return flow;
  }
  throw new Error("This document is not a flow that the Designer can read.");
}
