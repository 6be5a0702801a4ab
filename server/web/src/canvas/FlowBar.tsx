import { useEffect, useEffectEvent, useState, type Dispatch } from "react";
import { useAction } from "../api/hooks";
import { useWorkspace } from "../api/workspace";
import { Dialog } from "../controls/Dialog";
import { IconButton } from "../controls/Icon";
import { toDocument } from "../flow/document";
import { isUnsaved, type Action, type Draft } from "../flow/draft";
import type { Flow } from "../flow/flow";
import { OpenDialog, SaveDialog } from "./flowDialogs";

interface Props {
  draft: Draft;
  dispatch: Dispatch<Action>;
  /** Whether keyboard shortcuts are meant for the canvas. */
  hasShortcuts: boolean;
  onOpened: () => void;
}

export function FlowBar({ draft, dispatch, hasShortcuts, onOpened }: Props) {
  const { client } = useWorkspace();
  const [dialog, setDialog] = useState<"new" | "open" | "save">();
  const saving = useAction();
  const { name, flow } = draft;
  const unsaved = isUnsaved(draft);

  const open = (as: string | null, opened: Flow) => {
    dispatch({ type: "open", name: as, flow: opened });
    onOpened();
  };
  const saveAs = async (as: string) => {
    await client.saveFlow(as, toDocument(flow));
    dispatch({ type: "saved", name: as, flow });
  };
  const save = () => (name === null ? setDialog("save") : saving.start(() => saveAs(name)));

  const onKeyDown = useEffectEvent((event: KeyboardEvent) => {
    const key = event.key.toLowerCase();
    const target = event.target as Element;
    if (!hasShortcuts || !(event.ctrlKey || event.metaKey) || target.closest("dialog")) return;
    // In a text field, Ctrl+Z is left to the field's own undo.
    const isTyping = target.matches("textarea, input:is([type=text], [type=search], [type=number])");
    if (key === "s") save();
    else if (key === "z" && !isTyping) dispatch({ type: event.shiftKey ? "redo" : "undo" });
    else return;
    event.preventDefault();
  });
  useEffect(() => {
    const listener = (event: KeyboardEvent) => onKeyDown(event);
    addEventListener("keydown", listener);
    return () => removeEventListener("keydown", listener);
  }, []);

  const close = () => setDialog(undefined);
  const state = saving.pending ? "Saving…" : unsaved ? "Unsaved changes" : name === null ? "" : "Saved";
  return (
    <div className="bar">
      <h2 title={name ?? undefined}>{name ?? "Untitled flow"}</h2>
      <span className={saving.error && unsaved ? "problem grow" : "hint grow"} role="status">
        {saving.error && unsaved ? `Not saved: ${saving.error.message}` : state}
      </span>
      <IconButton
        icon="undo"
        label="Undo"
        disabled={draft.past.length === 0}
        onClick={() => dispatch({ type: "undo" })}
      />
      <IconButton
        icon="redo"
        label="Redo"
        disabled={draft.future.length === 0}
        onClick={() => dispatch({ type: "redo" })}
      />
      <button onClick={() => (unsaved ? setDialog("new") : open(null, []))}>New</button>
      <button onClick={() => setDialog("open")}>Open…</button>
      {name !== null && <button onClick={() => setDialog("save")}>Save as…</button>}
      <button className="primary" onClick={save}>
        Save flow
      </button>
      {dialog === "new" && (
        <Dialog
          title="Start a new flow"
          action={{ label: "Discard changes", run: () => open(null, []) }}
          onClose={close}
        >
          <p>The flow on the canvas has changes that are not saved.</p>
        </Dialog>
      )}
      {dialog === "open" && (
        <OpenDialog
          isUnsaved={unsaved}
          onOpen={open}
          onDeleted={(deleted) => {
            if (deleted === name) dispatch({ type: "saved", name: null, flow: [] });
          }}
          onClose={close}
        />
      )}
      {dialog === "save" && <SaveDialog current={name} onSave={saveAs} onClose={close} />}
    </div>
  );
}
