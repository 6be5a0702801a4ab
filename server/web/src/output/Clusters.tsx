import * as Plot from "@observablehq/plot";
import { useMemo, useState } from "react";
import type { Result, Row } from "../api/client";
import { cellText, counted } from "../controls/format";
import { Select } from "../controls/inputs";
import { Empty, Loaded } from "../controls/states";
import { SAMPLE_POINTS, type Scatter } from "../flow/clusters";
import { Chart, ticksFor } from "./Chart";
import { useQuery } from "./useQuery";

const COLOURS = [
  "#4c7bd9",
  "#f2a116",
  "#e8594f",
  "#2fb3a0",
  "#a463f2",
  "#5aa83c",
  "#f280b3",
  "#9c6b4e",
  "#6ec3f0",
  "#b5b521",
];
const NO_CLUSTER = "#8b949e";
const LISTED_CLUSTERS = 100;

type Member = Row & { cluster: unknown; label: string | null; size: number; total: number; place: number };

const titleOf = (cluster: unknown) => (cluster === null ? "No cluster" : `Cluster ${cellText(cluster)}`);

/** Each cluster's size and colour, by title. A numbered cluster's colour depends only on its number. */
function clustersOf(members: Member[]) {
  // The sample always has the first row of each cluster.
  const firsts = members.filter(({ place }) => place === 0);
  return new Map(
    firsts.map(({ cluster, size }, index) => {
      const colour = COLOURS[(typeof cluster === "number" ? cluster : index) % COLOURS.length];
      return [titleOf(cluster), { size, colour: (cluster === null ? undefined : colour) ?? NO_CLUSTER }];
    }),
  );
}

function Sizes({ members }: { members: Member[] }) {
  const clusters = [...clustersOf(members)];
  const largest = Math.max(...clusters.map(([, { size }]) => size));
  return (
    <figure className="sizes">
      <figcaption>Cluster sizes</figcaption>
      <ul aria-label="Cluster sizes" tabIndex={0}>
        {clusters.slice(0, LISTED_CLUSTERS).map(([title, { size, colour }]) => (
          <li key={title}>
            <span>{title}</span> <span className="hint">{counted(size, "row")}</span>
            <i style={{ width: `${(100 * size) / largest}%`, background: colour }} />
          </li>
        ))}
      </ul>
      {clusters.length > LISTED_CLUSTERS && <p className="hint">Showing the first {LISTED_CLUSTERS} clusters.</p>}
    </figure>
  );
}

interface PointsProps {
  result: Result<Member>;
  axes: string[];
  x: string;
  y: string;
}

function Points({ result: { rows }, axes, x, y }: PointsProps) {
  const { options, shown } = useMemo(() => {
    const clusters = clustersOf(rows);
    const along = (axis: string, row: Member) => Number(row[`v${axes.indexOf(axis)}`] ?? NaN);
    const points = rows
      .map((row) => ({ x: along(x, row), y: along(y, row), title: titleOf(row.cluster), label: row.label }))
      .filter((point) => Number.isFinite(point.x) && Number.isFinite(point.y));
    type Point = (typeof points)[number];
    const dots = Plot.dot(points, {
      x: "x",
      y: "y",
      r: points.length > 300 ? 2.5 : points.length > 50 ? 4 : 6,
      fill: ({ title }: Point) => clusters.get(title)?.colour,
      fillOpacity: 0.85,
      title: (point: Point) =>
        [point.label ?? [], point.title, `${x}: ${point.x}`, `${y}: ${point.y}`].flat().join("\n"),
      tip: true,
    });
    const axis = (key: "x" | "y", label: string) => ({
      label,
      grid: true,
      nice: true,
      tickFormat: ticksFor(points.map((point) => point[key])),
    });
    const scales = { x: axis("x", x), y: axis("y", y), color: { type: "identity" as const } };
    return { options: { ...scales, inset: 8, marks: [dots] }, shown: points.length };
  }, [rows, axes, x, y]);
  const total = rows[0]?.total ?? 0;
  return (
    <>
      <Chart label={`Scatter plot of ${y} against ${x}, coloured by cluster`} options={options} />
      {shown < total && (
        <p className="hint">
          Showing {shown.toLocaleString("en")} of {counted(total, "row")}
          {rows.length < total ? ". The sizes count all of them." : "; the others lack a value."}
        </p>
      )}
    </>
  );
}

export function Clusters({ scatter: { axes, sql } }: { scatter: Scatter }) {
  const members = useQuery<Member>(sql, 2 * SAMPLE_POINTS);
  const [chosen, setChosen] = useState<{ x?: string; y?: string }>({});
  const pick = (wanted: string | undefined, index: number) =>
    axes.find((axis) => axis === wanted) ?? axes[index] ?? axes[0];
  const x = pick(chosen.x, 0);
  const y = pick(chosen.y, 1);
  const choices = axes.map((value) => ({ value, label: value }));
  return (
    <div className="clusters">
      <Loaded from={members} label="Clustering…">
        {(result) =>
          result.rows.length === 0 ? (
            <Empty title="No rows">There is nothing to cluster.</Empty>
          ) : (
            <>
              <figure className="scatter">
                {x === undefined || y === undefined ? (
                  <Empty title="Nothing to plot">This step has no numeric columns.</Empty>
                ) : (
                  <>
                    <figcaption>
                      <Select
                        aria-label="Y axis"
                        choices={choices}
                        value={y}
                        onChange={(to) => setChosen({ x, y: to })}
                      />
                      <span className="hint">by</span>
                      <Select
                        aria-label="X axis"
                        choices={choices}
                        value={x}
                        onChange={(to) => setChosen({ x: to, y })}
                      />
                    </figcaption>
                    <Points result={result} axes={axes} x={x} y={y} />
                  </>
                )}
              </figure>
              <Sizes members={result.rows} />
            </>
          )
        }
      </Loaded>
    </div>
  );
}
