import { useRef, useState } from "react";
import { ApiError, asError, type Result } from "../api/client";
import { useAction } from "../api/hooks";
import { useWorkspace } from "../api/workspace";
import type { Statement } from "../sql/script";

const MAX_ROWS = 1000;
/** Statements that cannot change the catalog, so that it need not be reloaded. */
const READS = /^(\(|(SELECT|WITH|VALUES|FROM|SHOW|DESCRIBE|DESC|EXPLAIN)\b)/i;

export type Outcome = { statement: Statement; seconds: number } & (
  { state: "done"; result: Result } | { state: "failed"; error: Error } | { state: "cancelled" }
);

/** Runs statements in order, up to the first error. All runs share a session, so `USE` and `TEMP` objects last. */
export function useScript() {
  const { client, refresh } = useWorkspace();
  const session = useRef<string>(undefined);
  const [outcomes, setOutcomes] = useState<Outcome[]>([]);
  const work = useAction();

  const runOne = async (statement: Statement, signal: AbortSignal): Promise<Outcome> => {
    const started = performance.now();
    const timed = () => ({ statement, seconds: (performance.now() - started) / 1000 });
    try {
      session.current ??= await client.openSession();
      const result = await client.sql(statement.text, { session: session.current, maxRows: MAX_ROWS, signal });
      return { ...timed(), state: "done", result };
    } catch (error) {
      if (signal.aborted) return { ...timed(), state: "cancelled" };
      if (error instanceof ApiError && error.status === 404) {
        // The session has ended. The statement is not retried: without its USE and its TEMP objects
        // it could mean something else.
        session.current = undefined;
        const help = "The next run starts a new session, without the TEMP objects and settings of this one.";
        return { ...timed(), state: "failed", error: new ApiError(404, { message: error.message, help }) };
      }
      return { ...timed(), state: "failed", error: asError(error) };
    }
  };

  const run = (statements: Statement[], onFailure: (statement: Statement, error: Error) => void) =>
    work.start(async (signal) => {
      setOutcomes([]);
      for (const statement of statements) {
        const outcome = await runOne(statement, signal);
        setOutcomes((old) => [...old, outcome]);
        if (outcome.state === "failed") onFailure(statement, outcome.error);
        if (outcome.state !== "done") break;
      }
      if (statements.some(({ text }) => !READS.test(text))) refresh();
    });

  return { outcomes, isRunning: work.pending, run, cancel: work.cancel };
}
