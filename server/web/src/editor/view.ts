import {
  acceptCompletion,
  autocompletion,
  closeBrackets,
  closeBracketsKeymap,
  type CompletionSource,
} from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { bracketMatching, syntaxHighlighting } from "@codemirror/language";
import { setDiagnostics } from "@codemirror/lint";
import { EditorView, keymap, lineNumbers, placeholder } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import { dialect } from "./language";

interface Hooks {
  onRun: () => void;
  onCancel: () => void;
  onChange: (text: string) => void;
  complete: CompletionSource;
}

export function createEditor(parent: Element, doc: string, hooks: Hooks): EditorView {
  const handled = (action: () => void) => () => {
    action();
    return true;
  };
  return new EditorView({
    parent,
    doc,
    extensions: [
      lineNumbers(),
      history(),
      bracketMatching(),
      closeBrackets(),
      autocompletion({ icons: false }),
      dialect.language,
      dialect.language.data.of({ autocomplete: hooks.complete }),
      syntaxHighlighting(classHighlighter),
      placeholder("SHOW TABLES;"),
      // Tab only accepts a completion, so that it still moves the focus.
      keymap.of([
        { key: "Mod-Enter", run: handled(hooks.onRun) },
        { key: "Escape", run: handled(hooks.onCancel) },
        { key: "Tab", run: acceptCompletion },
        ...closeBracketsKeymap,
        ...defaultKeymap,
        ...historyKeymap,
      ]),
      EditorView.contentAttributes.of({ "aria-label": "SQL" }),
      EditorView.updateListener.of(({ docChanged, state }) => {
        if (docChanged) hooks.onChange(state.doc.toString());
      }),
    ],
  });
}

export function clearError(view: EditorView) {
  view.dispatch(setDiagnostics(view.state, []));
}

/** Underlines the word at `at`. */
export function markError(view: EditorView, at: number, message: string) {
  const word = /^("[^"]*"|`[^`]*`|'[^']*'|[\p{L}\d_.]+|.?)/u.exec(view.state.sliceDoc(at, at + 200))?.[0] ?? "";
  const diagnostic = { from: at, to: at + word.length, severity: "error" as const, message };
  view.dispatch(setDiagnostics(view.state, [diagnostic]), { effects: EditorView.scrollIntoView(at) });
}

export function moveTo(view: EditorView, at: number) {
  view.dispatch({ selection: { anchor: Math.min(at, view.state.doc.length) }, scrollIntoView: true });
  view.focus();
}

/** Adds `text` after what is there, and selects it, so that it alone is run. */
export function append(view: EditorView, text: string) {
  const from = view.state.doc.length;
  const gap = from > 0 ? "\n\n" : "";
  const changes = view.state.changes({ from, insert: gap + text });
  view.dispatch({ changes, selection: { anchor: from + gap.length, head: changes.newLength }, scrollIntoView: true });
}
