/** A flow: steps, each of which names the steps that it reads. Flows are immutable. */

import type { Name } from "../sql/text";
import type { Values } from "./fields";

export const COMPARISONS = {
  "=": "is",
  "<>": "is not",
  "<": "is less than",
  "<=": "is at most",
  ">": "is more than",
  ">=": "is at least",
  contains: "contains",
  starts_with: "starts with",
  "IS NULL": "is missing",
  "IS NOT NULL": "is not missing",
};

export const JOINS = {
  INNER: "Only rows that match",
  LEFT: "All rows of the left",
  RIGHT: "All rows of the right",
  FULL: "All rows of both",
};

export interface Condition {
  column: string;
  comparison: keyof typeof COMPARISONS;
  value: string;
}

export type Settings =
  | { kind: "table"; name: Name }
  | { kind: "filter"; any: boolean; conditions: Condition[] }
  | { kind: "select"; columns: { name: string; alias: string }[] }
  | { kind: "join"; how: keyof typeof JOINS; keys: { left: string; right: string }[] }
  | { kind: "training_set"; values: Values }
  | { kind: "operator"; function: string; values: Values };

export type SettingsOf<Kind> = Extract<Settings, { kind: Kind }>;

export interface Position {
  x: number;
  y: number;
}

export interface Step {
  id: string;
  position: Position;
  /** A step's id for each input port. */
  inputs: (string | null)[];
  settings: Settings;
}

export type Flow = readonly Step[];

export const STEP_SIZE = { width: 188, height: 58 };

export const find = (flow: Flow, id: string | null | undefined) => flow.find((step) => step.id === id);

export const change = (flow: Flow, id: string, changes: Partial<Step>): Flow =>
  flow.map((step) => (step.id === id ? { ...step, ...changes } : step));

export const nextId = (flow: Flow) => String(Math.max(0, ...flow.map((step) => Number(step.id))) + 1);

/** A step and all that it reads, each after its own inputs. */
export function lineage(flow: Flow, id: string): Step[] {
  const seen = new Set<Step>();
  const ordered: Step[] = [];
  const visit = (step: Step | undefined) => {
    if (!step || seen.has(step)) return;
    seen.add(step);
    step.inputs.forEach((input) => visit(find(flow, input)));
    ordered.push(step);
  };
  visit(find(flow, id));
  return ordered;
}

/** False if the connection would make a cycle. */
export const canConnect = (flow: Flow, source: string, target: string) =>
  lineage(flow, source).every((step) => step.id !== target);

/** Replaces whatever was connected to that port. */
export function connect(flow: Flow, source: string | null, target: string, port: number): Flow {
  const inputs = find(flow, target)?.inputs;
  if (!inputs || (source !== null && !canConnect(flow, source, target))) return flow;
  return change(flow, target, { inputs: inputs.with(port, source) });
}

export const remove = (flow: Flow, id: string): Flow =>
  flow
    .filter((step) => step.id !== id)
    .map((step) => ({ ...step, inputs: step.inputs.map((input) => (input === id ? null : input)) }));

/** A free position for a new step: to the right of `after`, or else in the first column. */
export function placeFor(flow: Flow, after?: Step): Position {
  const { width, height } = STEP_SIZE;
  const place = after ? { x: after.position.x + width + 52, y: after.position.y } : { x: 40, y: 40 };
  const covers = ({ position }: Step) =>
    Math.abs(position.x - place.x) < width && Math.abs(position.y - place.y) < height;
  while (flow.some(covers)) place.y += height + 32;
  return place;
}
