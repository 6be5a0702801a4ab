import { useState } from "react";
import { Grid } from "../controls/Grid";
import { Busy, Empty, Failure } from "../controls/states";
import type { Outcome } from "./useScript";

/** Where an error is in the editor. `at` is its offset in the document. */
export interface ErrorPosition {
  at: number;
  line: number;
  column: number;
}

interface Props {
  outcomes: Outcome[];
  isRunning: boolean;
  errorPosition?: ErrorPosition;
  onGo: (at: number) => void;
}

/** What each statement of the last run gave. */
export function Outcomes({ outcomes, isRunning, errorPosition, onGo }: Props) {
  const [chosen, choose] = useState<Outcome>();
  const shown = outcomes.find((outcome) => outcome === chosen) ?? (isRunning ? undefined : outcomes.at(-1));

  const content = () => {
    if (!shown)
      return isRunning ? (
        <Busy label="Running…" />
      ) : (
        <Empty title="No results yet">Write a statement and run it.</Empty>
      );
    if (shown.state === "cancelled") return <Empty title="Cancelled" />;
    if (shown.state === "done") {
      const { result } = shown;
      return result.columns.length > 0 ? (
        <Grid result={result} label="Result" />
      ) : (
        <Empty title={result.status ?? "Done"} />
      );
    }
    return (
      <Failure error={shown.error}>
        {errorPosition && (
          <button onClick={() => onGo(errorPosition.at)}>
            Line {errorPosition.line}, column {errorPosition.column}
          </button>
        )}
      </Failure>
    );
  };

  return (
    <section className="outcomes" aria-label="Results" aria-busy={isRunning}>
      {outcomes.length > 0 && (
        <ol aria-label="Statements">
          {outcomes.map((outcome) => (
            <li key={outcome.statement.from}>
              <button
                className="item"
                data-state={outcome.state}
                aria-current={outcome === shown}
                onClick={() => choose(outcome)}
              >
                <code>{outcome.statement.text.slice(0, 80)}</code>
                <small>{outcome.state === "done" ? `${outcome.seconds.toFixed(2)} s` : outcome.state}</small>
              </button>
            </li>
          ))}
        </ol>
      )}
      <div className="pane">{content()}</div>
    </section>
  );
}
