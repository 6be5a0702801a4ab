import { useCallback, useMemo, useState } from "react";
import { useLoad } from "../api/hooks";
import { useWorkspace } from "../api/workspace";
import { Split } from "../controls/Split";
import { useDraft } from "../flow/draft";
import { change, find, nextId, placeFor, remove, type Flow, type Position, type Settings } from "../flow/flow";
import { planFlow } from "../flow/plan";
import { portsOf } from "../flow/steps";
import { Output } from "../output/Output";
import { Board } from "./Board";
import { FlowBar } from "./FlowBar";
import { Inspector } from "./Inspector";
import { Palette } from "./Palette";

/** Milliseconds to wait before planning, so that typing does not send a request for every key. */
const TYPING_PAUSE = 200;

export function CanvasPage({ isShown, onEditSql }: { isShown: boolean; onEditSql: (sql: string) => void }) {
  const { client, user, operators, features } = useWorkspace();
  const [draft, dispatch] = useDraft(user);
  const [selectedId, select] = useState<string | null>(null);
  const [openings, setOpenings] = useState(0);
  const { flow } = draft;
  const selected = find(flow, selectedId);

  const library = useMemo(
    () => ({ operators: operators.value ?? [], features: features.value ?? [] }),
    [operators.value, features.value],
  );
  // A string without the positions, so that moving a step does not plan the flow again.
  const logic = JSON.stringify(flow.map((step) => ({ ...step, position: { x: 0, y: 0 } })));
  const isLibraryLoading = operators.pending || features.pending;
  // While the library loads, planning stays pending on a promise that never settles.
  const planning = useLoad(
    useCallback(
      async (signal: AbortSignal) =>
        isLibraryLoading
          ? new Promise<never>(() => undefined)
          : planFlow(JSON.parse(logic) as Flow, library, (query) => client.describe(query, signal)),
      [logic, library, client, isLibraryLoading],
    ),
    TYPING_PAUSE,
  );

  const edit = (how: (flow: Flow) => Flow, gesture?: string) => dispatch({ type: "edit", edit: how, gesture });
  const configure = (id: string, settings: Settings, gesture?: string) =>
    edit((old) => change(old, id, { settings }), gesture);

  /** Without a drop position, the new step is placed after the selected one and connected to it. */
  const add = (settings: Settings, at?: Position) => {
    const id = nextId(flow);
    const ports = portsOf(settings, library);
    const after = at || ports.length === 0 ? undefined : selected;
    const inputs = ports.map((_, port) => (port === 0 && after ? after.id : null));
    edit((old) => [...old, { id, settings, inputs, position: at ?? placeFor(old, after) }]);
    select(id);
  };

  const shared = { flow, library, plans: planning.value };
  return (
    <div className="canvas-page">
      <Palette library={library} onAdd={add} />
      <div className="workbench">
        <FlowBar
          draft={draft}
          dispatch={dispatch}
          hasShortcuts={isShown}
          onOpened={() => {
            select(null);
            setOpenings(openings + 1);
          }}
        />
        <Split
          start={42}
          top={
            <Board
              {...shared}
              openings={openings}
              isShown={isShown}
              selectedId={selected?.id}
              onSelect={select}
              onAdd={add}
              onEdit={edit}
              onPause={() => dispatch({ type: "pause" })}
            />
          }
          bottom={
            <Output
              {...shared}
              step={isShown ? selected : undefined}
              isPlanning={planning.pending}
              onReplan={planning.retry}
              onConfigure={configure}
              onEditSql={onEditSql}
            />
          }
        />
      </div>
      <Inspector
        {...shared}
        key={selected?.id}
        step={selected}
        onEdit={edit}
        onConfigure={(id, settings) => configure(id, settings, `settings ${id}`)}
        onPause={() => dispatch({ type: "pause" })}
        onRemove={(id) => edit((old) => remove(old, id))}
      />
    </div>
  );
}
