/** The empty, loading and error states. */

import type { ReactNode } from "react";
import { ApiError } from "../api/client";
import type { Loading } from "../api/hooks";

export const Empty = ({ title, children }: { title: string; children?: ReactNode }) => (
  <div className="empty">
    <strong>{title}</strong>
    {children && <p>{children}</p>}
  </div>
);

export const Busy = ({ label = "Loading…" }: { label?: string }) => (
  <div className="busy" role="status">
    <span className="spinner" /> {label}
  </div>
);

export const Failure = ({ error, children }: { error: Error; children?: ReactNode }) => (
  <div className="failure" role="alert">
    <pre>{error.message}</pre>
    {error instanceof ApiError && error.help && <pre className="help">{error.help}</pre>}
    {children}
  </div>
);

interface LoadedProps<T> {
  from: Loading<T>;
  /** Whether the last value stays while the next is loaded. */
  keep?: boolean;
  label?: string;
  children: (value: T) => ReactNode;
}

export function Loaded<T>({ from, keep, label, children }: LoadedProps<T>) {
  if (from.error) {
    return (
      <Failure error={from.error}>
        <button type="button" onClick={from.retry}>
          Try again
        </button>
      </Failure>
    );
  }
  return from.value === undefined || (from.pending && !keep) ? <Busy label={label} /> : children(from.value);
}
