/** Requests as React state. */

import { useEffect, useRef, useState } from "react";
import { asError } from "./client";

export interface Loading<T> {
  /** Until a new answer is there, the last one. */
  value?: T;
  error?: Error;
  pending: boolean;
  retry: () => void;
}

/** Runs `load` whenever it is another function, and aborts the run before. */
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
  const pending = done?.load !== load || done.attempt !== attempt;
  return { value: done?.value, error: pending ? undefined : done.error, pending, retry: () => setAttempt(attempt + 1) };
}

/** Work that the user starts. It is aborted by the next start, and when its component goes. */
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
