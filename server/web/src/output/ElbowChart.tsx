import * as Plot from "@observablehq/plot";
import { useMemo } from "react";
import { Loaded } from "../controls/states";
import type { Elbow } from "../flow/clusters";
import { Chart, ticksFor } from "./Chart";
import { useQuery } from "./useQuery";

interface Score {
  k: number;
  sse: number | string;
  silhouette: number | string | null;
}

const described = ({ k, sse, silhouette }: Score) =>
  `k = ${k}\nSquared error: ${Number(sse).toLocaleString("en", { maximumSignificantDigits: 4 })}` +
  (silhouette === null ? "" : `\nSilhouette: ${Number(silhouette).toFixed(2)}`);

function Curve({ scores, k }: { scores: Score[]; k: number }) {
  const options = useMemo((): Plot.PlotOptions => {
    const at = { x: "k", y: (score: Score) => Number(score.sse) };
    const current = scores.filter((score) => score.k === k);
    return {
      x: { type: "point", label: "k", labelAnchor: "right" },
      y: { label: "Squared error", grid: true, zero: true, nice: true, tickFormat: ticksFor(scores.map(at.y)) },
      marks: [
        Plot.line(scores, { ...at, stroke: "var(--accent)" }),
        Plot.dot(scores, { ...at, fill: "var(--accent)", title: described, tip: "x" }),
        Plot.dot(current, { ...at, r: 7, stroke: "var(--accent)" }),
      ],
    };
  }, [scores, k]);
  return <Chart label="Elbow chart of the squared error for each k" options={options} />;
}

export function ElbowChart({ elbow, onChoose }: { elbow: Elbow; onChoose: (k: number) => void }) {
  const scores = useQuery<Score>(elbow.sql);
  return (
    <figure className="elbow">
      <figcaption>Choose k where the curve bends</figcaption>
      <Loaded from={scores} label="Comparing values of k…">
        {({ rows }) => (
          <>
            <Curve scores={rows} k={elbow.k} />
            <div className="segments" role="group" aria-label="Choose k">
              {rows.map((score) => (
                <button
                  key={score.k}
                  title={described(score)}
                  aria-pressed={score.k === elbow.k}
                  onClick={() => onChoose(score.k)}
                >
                  {score.k}
                </button>
              ))}
            </div>
          </>
        )}
      </Loaded>
    </figure>
  );
}
