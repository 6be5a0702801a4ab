/** Requests as React state. */

import { useEffect, useRef, useState } from "react";
import { asError } from "./client";

export interface Loading<T> {
  /** The latest value. It stays while the next one is loading. */
  value?: T;
  error?: Error;
  pending: boolean;
  retry: () => void;
}

/** Runs `load` after `delay` ms whenever its identity changes, and aborts the previous run. */
export function useLoad<T>(load: (signal: AbortSignal) => Promise<T>, delay = 0): Loading<T> {
  const [attempt, setAttempt] = useState(0);
  const [done, setDone] = useState<{ load: unknown; attempt: number; value?: T; error?: Error }>();
  useEffect(() => {
    const controller = new AbortController();
    const finish = (outcome: { value?: T; error?: Error }) => {
      if (!controller.signal.aborted) setDone({ load, attempt, ...outcome });
    };
    const timer = setTimeout(() => {
      load(controller.signal).then(
        (value) => finish({ value }),
        (error: unknown) => finish({ error: asError(error) }),
      );
    }, delay);
    return () => {
      clearTimeout(timer);
      controller.abort();
    };
  }, [load, attempt, delay]);
  // Derived and not stored, so that it is true from the first render with a new `load`.
  const pending = done?.load !== load || done.attempt !== attempt;
  return { value: done?.value, error: pending ? undefined : done.error, pending, retry: () => setAttempt(attempt + 1) };
}

/** Work that the user starts. It is aborted by the next start, and when its component unmounts. */
export function useAction() {
  const [state, setState] = useState<{ pending: boolean; error?: Error }>({ pending: false });
  const running = useRef<AbortController>(null);
  useEffect(() => () => running.current?.abort(), []);
  const start = (work: (signal: AbortSignal) => Promise<void>) => {
    running.current?.abort();
    const controller = (running.current = new AbortController());
    const finish = (error?: Error) => {
      if (running.current === controller) setState({ pending: false, error });
    };
    setState({ pending: true });
    work(controller.signal).then(
      () => finish(),
      (error: unknown) => finish(controller.signal.aborted ? undefined : asError(error)),
    );
  };
  return { ...state, start, cancel: () => running.current?.abort() };
}
