import { useCallback } from "react";
import type { Row } from "../api/client";
import { useLoad } from "../api/hooks";
import { useWorkspace } from "../api/workspace";

/** A query's result, for as long as its component is shown. `maxRows` truncates it without changing the SQL. */
export function useQuery<R = Row>(sql: string, maxRows?: number) {
  const { client } = useWorkspace();
  return useLoad(useCallback((signal: AbortSignal) => client.sql<R>(sql, { maxRows, signal }), [client, sql, maxRows]));
}
