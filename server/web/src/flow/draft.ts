/** The flow on the canvas, with its history. It survives a reload of the tab. */

import { useEffect, useReducer } from "react";
import { fromDocument, toDocument } from "./document";
import type { Flow } from "./flow";

const MAX_UNDO = 200;

export interface Draft {
  flow: Flow;
  /** The name under which it was last saved or opened. */
  name: string | null;
  saved: Flow;
  past: Flow[];
  future: Flow[];
  /** Consecutive edits with the same gesture, such as one drag, are undone together. `pause` ends a gesture. */
  gesture?: string;
}

export type Action =
  | { type: "edit"; edit: (flow: Flow) => Flow; gesture?: string }
  | { type: "open" | "saved"; name: string | null; flow: Flow }
  | { type: "undo" | "redo" | "pause" };

const opened = (name: string | null, flow: Flow): Draft => ({ flow, name, saved: flow, past: [], future: [] });

export function reduce(draft: Draft, action: Action): Draft {
  const { flow, past, future } = draft;
  const paused = { ...draft, gesture: undefined };
  switch (action.type) {
    case "edit": {
      const edited = action.edit(flow);
      const { gesture } = action;
      const continues = gesture !== undefined && gesture === draft.gesture;
      if (edited === flow) return draft;
      return {
        ...draft,
        flow: edited,
        past: continues ? past : [flow, ...past].slice(0, MAX_UNDO),
        future: [],
        gesture,
      };
    }
    case "undo":
      return past[0] ? { ...paused, flow: past[0], past: past.slice(1), future: [flow, ...future] } : draft;
    case "redo":
      return future[0] ? { ...paused, flow: future[0], past: [flow, ...past], future: future.slice(1) } : draft;
    case "pause":
      return paused;
    case "open":
      return opened(action.name, action.flow);
    case "saved":
      return { ...paused, name: action.name, saved: action.flow };
  }
}

export const isUnsaved = ({ flow, saved }: Draft) => JSON.stringify(flow) !== JSON.stringify(saved);

function restore(key: string): Draft {
  try {
    const kept = JSON.parse(sessionStorage.getItem(key) ?? "") as {
      name: string | null;
      flow: unknown;
      saved: unknown;
    };
    return { ...opened(kept.name, fromDocument(kept.flow)), saved: fromDocument(kept.saved) };
  } catch {
    return opened(null, []);
  }
}

export function useDraft(user: string) {
  const key = `tarn.flow.${user}`;
  const [draft, dispatch] = useReducer(reduce, key, restore);
  const { name, flow, saved } = draft;
  useEffect(() => {
    sessionStorage.setItem(key, JSON.stringify({ name, flow: toDocument(flow), saved: toDocument(saved) }));
  }, [key, name, flow, saved]);
  return [draft, dispatch] as const;
}
