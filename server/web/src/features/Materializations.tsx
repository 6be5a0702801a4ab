import { useEffect, useState } from "react";
import { fullName, type Feature } from "../api/catalog";
import { relative } from "../controls/format";
import { Grid } from "../controls/Grid";
import { Loaded } from "../controls/states";
import { useQuery } from "../output/useQuery";
import { parseName, sameName, written } from "../sql/text";

const LISTED_RUNS = 20;

/** A row of `information_schema.materializations`. */
interface Materialization {
  name: string;
  schema: string;
  offline: boolean;
  online: boolean;
  store: string | null;
  /** Null while it streams. */
  as_of: string | null;
  trigger: string | null;
  paused: boolean;
  next_run: string | null;
  last_run: string | null;
}

function When({ time }: { time: string }) {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  return (
    <time dateTime={time}>
      {relative(time, now)} <small>{time.replace("T", " ").slice(0, 19)} UTC</small>
    </time>
  );
}

function Card({ of }: { of: Materialization }) {
  const runs = useQuery<{ started: string; error: string | null }>(`SHOW RUNS FOR ${fullName(of)}`, LISTED_RUNS);
  const last = runs.value?.rows[0];
  return (
    <div className="card" role="group" aria-label={of.name}>
      <h4>
        {of.name}
        {of.offline && <span className="tag">offline</span>}
        {of.online && <span className="tag good">{of.store ? `online in ${of.store}` : "online"}</span>}
        {of.paused && <span className="tag warning">paused</span>}
      </h4>
      <dl className="facts">
        <div>
          <dt>Freshness</dt>
          <dd>{of.as_of ? <When time={of.as_of} /> : "Streaming"}</dd>
        </div>
        <div>
          <dt>Last run</dt>
          <dd className={of.last_run === "failed" ? "problem" : ""}>
            {of.last_run ?? "None"} {last && <When time={last.started} />}
          </dd>
        </div>
        <div>
          <dt>Trigger</dt>
          <dd>{of.trigger ?? "Refreshed by hand"}</dd>
        </div>
        {of.next_run && (
          <div>
            <dt>Next run</dt>
            <dd>
              <When time={of.next_run} />
            </dd>
          </div>
        )}
      </dl>
      {last?.error && <p className="problem">{last.error}</p>}
      <details>
        <summary>Runs</summary>
        <Loaded from={runs} keep>
          {(result) => <Grid result={result} label={`Runs of ${of.name}`} />}
        </Loaded>
      </details>
    </div>
  );
}

/** A derived feature is as fresh as the stored ones that it is computed from. */
export function Materializations({ feature, leaves }: { feature: Feature; leaves: Feature[] }) {
  const all = useQuery<Materialization>("SELECT * FROM information_schema.materializations");
  const holders = [feature, ...leaves].flatMap((each) => each.used_by).filter(({ kind }) => kind === "materialization");
  const holds = (each: Materialization) =>
    holders.some(({ name }) => name !== null && sameName(written(parseName(name)), fullName(each)));
  return (
    <Loaded from={all} keep>
      {({ rows }) => {
        const holding = rows.filter(holds);
        if (holding.length === 0)
          return <p className="hint">None that you may see. Without one, values are computed on each read.</p>;
        return holding.map((each) => <Card key={fullName(each)} of={each} />);
      }}
    </Loaded>
  );
}
