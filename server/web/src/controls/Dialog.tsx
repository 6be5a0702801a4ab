import { useEffect, useId, useRef, type ReactNode } from "react";
import { useAction } from "../api/hooks";
import { Busy, Failure } from "./states";

interface Props {
  title: string;
  /** The dialog closes once `run` has succeeded. */
  action?: { label: string; disabled?: boolean; run: (signal: AbortSignal) => Promise<void> | void };
  onClose: () => void;
  children: ReactNode;
}

/** A modal form. The browser keeps the focus in it, and gives it back. */
export function Dialog({ title, action, onClose, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  const work = useAction();
  useEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} aria-labelledby={id} onClose={onClose}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          work.start(async (signal) => {
            await action?.run(signal);
            dialog.current?.close();
          });
        }}
      >
        <h2 id={id}>{title}</h2>
        {children}
        {work.error && <Failure error={work.error} />}
        <footer>
          {work.pending && <Busy label="Working…" />}
          <button type="button" onClick={() => dialog.current?.close()}>
            Cancel
          </button>
          {action && (
            <button className="primary" disabled={work.pending || action.disabled}>
              {action.label}
            </button>
          )}
        </footer>
      </form>
    </dialog>
  );
}
