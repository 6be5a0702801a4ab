/** What every page shares: the client, and the catalog as last read. */

import { createContext, use, useCallback, useState } from "react";
import { loadFeatures, loadOperators, loadTables } from "./catalog";
import type { Client } from "./client";
import { useLoad } from "./hooks";

export function useNewWorkspace(base: Client, user: string) {
  // Each refresh makes a new client, so whatever was loaded through the old one is loaded again.
  const [client, setClient] = useState(base);
  return {
    client,
    user,
    refresh: useCallback(() => setClient((old) => old.renewed()), []),
    tables: useLoad(useCallback((signal: AbortSignal) => loadTables(client, signal), [client])),
    operators: useLoad(useCallback((signal: AbortSignal) => loadOperators(client, signal), [client])),
    features: useLoad(useCallback((signal: AbortSignal) => loadFeatures(client, signal), [client])),
  };
}

export const WorkspaceContext = createContext<ReturnType<typeof useNewWorkspace> | null>(null);

export function useWorkspace() {
  const workspace = use(WorkspaceContext);
  if (!workspace) throw new Error("there is no workspace before sign-in");
  return workspace;
}
