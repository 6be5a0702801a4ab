import { useState } from "react";
import { Grid } from "../controls/Grid";
import { Busy, Empty, Failure, Loaded } from "../controls/states";
import { Tabs } from "../controls/Tabs";
import { Code } from "../editor/Code";
import { chartsOf } from "../flow/clusters";
import type { Flow, Settings, Step } from "../flow/flow";
import { ready, type Plans } from "../flow/plan";
import type { Library } from "../flow/steps";
import { Clusters } from "./Clusters";
import { ElbowChart } from "./ElbowChart";
import { SaveResultDialog } from "./SaveResultDialog";
import { useQuery } from "./useQuery";

const PREVIEW_ROWS = 200;

type Tab = "Rows" | "Clusters" | "SQL";

interface Props {
  flow: Flow;
  library: Library;
  plans?: Plans;
  step?: Step;
  /** Whether `plans` are still those from before the last edit. */
  isPlanning: boolean;
  onReplan: () => void;
  onConfigure: (id: string, settings: Settings) => void;
  onEditSql: (sql: string) => void;
}

function Preview({ sql }: { sql: string }) {
  return (
    <Loaded from={useQuery(sql, PREVIEW_ROWS)} label="Running…">
      {(result) => <Grid result={result} label="Preview" />}
    </Loaded>
  );
}

export function Output({ flow, library, plans, step, isPlanning, onReplan, onConfigure, onEditSql }: Props) {
  const [wanted, setWanted] = useState<Tab>("Rows");
  const [saving, setSaving] = useState<string>();
  const [saved, setSaved] = useState<{ sql: string; message: string }>();
  const plan = step && plans?.get(step.id);
  const sql = ready(plans, step?.id)?.sql;
  // Charts are built from the settings and the plans together, so they wait until the two agree.
  const [charted, setCharted] = useState<{ id?: string; plans?: Plans; charts?: ReturnType<typeof chartsOf> }>({});
  if (!isPlanning && (charted.plans !== plans || charted.id !== step?.id)) {
    setCharted({ id: step?.id, plans, charts: step && plans && chartsOf(flow, step.id, plans, library) });
  }
  const charts = charted.id === step?.id ? charted.charts : undefined;
  const tabs: Tab[] = charts ? ["Rows", "Clusters", "SQL"] : ["Rows", "SQL"];
  const tab = tabs.includes(wanted) ? wanted : "Rows";

  const chooseK = (k: number) => {
    const origin = flow.find(({ id }) => id === charts?.elbow?.step.id);
    if (!charts?.elbow || origin?.settings.kind !== "operator") return;
    onConfigure(origin.id, {
      ...origin.settings,
      values: { ...origin.settings.values, [charts.elbow.field.name]: String(k) },
    });
  };

  const content = () => {
    if (!step) return <Empty title="Nothing to preview">Select a step to see its rows.</Empty>;
    if (!plan) return <Busy label="Checking…" />;
    if (plan.state === "incomplete") return <Empty title="This step is not ready">{plan.message}.</Empty>;
    if (plan.state === "failed") {
      return (
        <Failure error={plan.error}>
          <button onClick={onReplan}>Try again</button>
        </Failure>
      );
    }
    if (tab === "SQL") return <Code sql={`${plan.sql};`} label="The flow's SQL" onEdit={onEditSql} />;
    if (tab === "Rows" || !charts) return <Preview sql={plan.sql} />;
    return (
      <div className="charts">
        <Clusters scatter={charts.scatter} />
        {charts.elbow && <ElbowChart elbow={charts.elbow} onChoose={chooseK} />}
      </div>
    );
  };

  return (
    <section className="output" aria-label="Output">
      <div className="bar">
        <Tabs label="Views of the output" tabs={tabs} current={tab} onChange={setWanted} />
        <span className="hint grow end" role="status">
          {saved?.sql === sql && saved?.message}
        </span>
        <button disabled={sql === undefined || isPlanning} onClick={() => setSaving(sql)}>
          Save result…
        </button>
      </div>
      <div className="pane" role="tabpanel" aria-label={tab} aria-busy={isPlanning}>
        {content()}
      </div>
      {saving !== undefined && (
        <SaveResultDialog
          sql={saving}
          onSaved={(message) => setSaved({ sql: saving, message })}
          onClose={() => setSaving(undefined)}
        />
      )}
    </section>
  );
}
