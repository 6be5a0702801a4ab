import type { CompletionContext } from "@codemirror/autocomplete";
import type { EditorView } from "@codemirror/view";
import { useCallback, useEffect, useEffectEvent, useRef, useState } from "react";
import { ApiError } from "../api/client";
import { useLoad } from "../api/hooks";
import { useWorkspace } from "../api/workspace";
import { Split } from "../controls/Split";
import { offsetOf, statements, type Statement } from "../sql/script";
import { complete, loadWords } from "./completion";
import { Outcomes, type ErrorPosition } from "./Outcomes";
import { useScript } from "./useScript";
import { append, clearError, createEditor, markError, moveTo } from "./view";

const NO_WORDS = { columns: [], functions: [], parameters: [] };
const MODIFIER = /Mac|iPad/.test(navigator.userAgent) ? "⌘" : "Ctrl";

/** `incoming` is SQL from another page, to be added to the editor. */
export function EditorPage({ isShown, incoming }: { isShown: boolean; incoming?: { sql: string } }) {
  const { client, user, tables, features } = useWorkspace();
  const host = useRef<HTMLDivElement>(null);
  const editor = useRef<EditorView>(null);
  const script = useScript();
  const [errorPosition, setErrorPosition] = useState<ErrorPosition>();
  const words = useLoad(
    useCallback(async (signal: AbortSignal) => (isShown ? loadWords(client, signal) : NO_WORDS), [client, isShown]),
  );

  const run = () => {
    const view = editor.current;
    if (!view || script.isRunning) return;
    const { doc, selection } = view.state;
    const { from, to } = selection.main.empty ? { from: 0, to: doc.length } : selection.main;
    const onFailure = (statement: Statement, error: Error) => {
      // The server's position is within the statement, and the statement's is within the selection.
      const position = error instanceof ApiError ? error.position : undefined;
      const at = from + statement.from + (position ? offsetOf(statement.text, position.line, position.column) : 0);
      const line = doc.lineAt(at);
      setErrorPosition({ at, line: line.number, column: Array.from(doc.sliceString(line.from, at)).length + 1 });
      // The offset is stale if the user has typed since.
      if (view.state.doc === doc) markError(view, at, error.message);
    };
    clearError(view);
    script.run(statements(doc.sliceString(from, to)), onFailure);
  };

  const onRun = useEffectEvent(run);
  const onCancel = useEffectEvent(script.cancel);
  const onComplete = useEffectEvent((context: CompletionContext) =>
    complete({ ...(words.value ?? NO_WORDS), tables: tables.value ?? [], features: features.value ?? [] }, context),
  );
  useEffect(() => {
    if (!host.current) return;
    const key = `tarn.script.${user}`;
    const view = createEditor(host.current, sessionStorage.getItem(key) ?? "", {
      onRun: () => onRun(),
      onCancel: () => onCancel(),
      onChange: (text) => sessionStorage.setItem(key, text),
      complete: (context) => onComplete(context),
    });
    editor.current = view;
    return () => view.destroy();
  }, [user]);
  useEffect(() => {
    if (incoming && editor.current) append(editor.current, incoming.sql);
  }, [incoming]);
  useEffect(() => {
    if (isShown) editor.current?.focus();
  }, [isShown]);

  return (
    <div className="workbench">
      <div className="bar">
        <button className="primary" disabled={script.isRunning} onClick={run}>
          Run
        </button>
        <button disabled={!script.isRunning} onClick={script.cancel}>
          Cancel
        </button>
        <span className="hint grow">
          <kbd>{MODIFIER}+Enter</kbd> runs the selection, or else everything. <kbd>Ctrl+Space</kbd> completes.
        </span>
      </div>
      <Split
        start={42}
        top={<div ref={host} className="editor" />}
        bottom={
          <Outcomes
            outcomes={script.outcomes}
            isRunning={script.isRunning}
            errorPosition={errorPosition}
            onGo={(at) => {
              if (editor.current) moveTo(editor.current, at);
            }}
          />
        }
      />
    </div>
  );
}
