/** Tarn's HTTP API, as one user. */

export interface Column {
  name: string;
  type: string;
}

export type Row = Record<string, unknown>;

export interface Result<R = Row> {
  columns: Column[];
  rows: R[];
  status?: string;
  truncated?: boolean;
}

interface ErrorBody {
  message?: string;
  help?: string | null;
  line?: number | null;
  column?: number | null;
}

export class ApiError extends Error {
  readonly help: string;
  readonly position?: { line: number; column: number };

  constructor(
    /** The HTTP status, or 0 if there was no answer. */
    readonly status: number,
    { message, help, line, column }: ErrorBody,
  ) {
    super(message ?? `The server answered with status ${status}.`);
    this.help = help ?? "";
    if (line && column) this.position = { line, column };
  }
}

export const asError = (thrown: unknown) => (thrown instanceof Error ? thrown : new Error(String(thrown)));

/** A BIGINT or DECIMAL with more digits than a double holds is kept as its text. */
function keepPrecision(_key: string, value: unknown, context?: { source?: string }): unknown {
  const source = context?.source;
  const isLong = typeof value === "number" && source !== undefined && /^-?[\d.]{16,}$/.test(source);
  return isLong && String(value) !== source ? source : value;
}

interface Call {
  json?: unknown;
  file?: { body: Blob; type: string };
  signal?: AbortSignal;
}

async function request<T>(token: string, method: string, path: string, { json, file, signal }: Call = {}): Promise<T> {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": file?.type ?? "application/json" };
  let response: Response, text: string;
  try {
    response = await fetch(path, { method, headers, body: file?.body ?? JSON.stringify(json), signal });
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    throw new ApiError(0, { message: "The server does not answer.", help: "Is `tarn serve` still running?" });
  }
  if (response.ok) return JSON.parse(text, keepPrecision) as T;
  const isJson = response.headers.get("Content-Type")?.includes("json");
  throw new ApiError(response.status, isJson ? (JSON.parse(text) as ErrorBody) : {});
}

export interface Credentials {
  token: string;
  user: string;
}

/** Exchanges the code in a sign-in link for a token. */
export const redeem = (code: string) => request<Credentials>(code, "POST", "sign-in");

/** Finds out whose token it is. */
export async function identify(token: string): Promise<Credentials> {
  if (!/^[!-~]+$/.test(token)) throw new Error("That is not a token. A token is one word that starts with tarn_.");
  const { id, user } = await request<{ id: string; user: string }>(token, "POST", "sessions");
  await request(token, "DELETE", `sessions/${id}`);
  return { token, user };
}

const flowPath = (name: string) => `flows/${encodeURIComponent(name)}`;

export interface SqlOptions {
  session?: string;
  maxRows?: number;
  /** Aborting closes the connection, which cancels the statement. */
  signal?: AbortSignal;
}

export class Client {
  private readonly columnsByQuery = new Map<string, Column[]>();

  constructor(
    private readonly token: string,
    private readonly onUnauthorized: (error: ApiError) => void,
  ) {}

  /** A client for the same user, with an empty cache. */
  renewed() {
    return new Client(this.token, this.onUnauthorized);
  }

  private async call<T>(method: string, path: string, call?: Call): Promise<T> {
    try {
      return await request<T>(this.token, method, path, call);
    } catch (error) {
      if (error instanceof ApiError && error.status === 401) this.onUnauthorized(error);
      throw error;
    }
  }

  sql<R = Row>(sql: string, { session, maxRows, signal }: SqlOptions = {}) {
    return this.call<Result<R>>("POST", "sql", { json: { sql, session, max_rows: maxRows }, signal });
  }

  /** The columns of a query, which is planned and not run. */
  async describe(query: string, signal?: AbortSignal): Promise<Column[]> {
    const known = this.columnsByQuery.get(query);
    if (known) return known;
    const { rows } = await this.sql<{ column_name: string; data_type: string }>(`DESCRIBE ${query}`, { signal });
    const columns = rows.map((row) => ({ name: row.column_name, type: row.data_type }));
    this.columnsByQuery.set(query, columns);
    return columns;
  }

  async openSession() {
    return (await this.call<{ id: string }>("POST", "sessions")).id;
  }

  /** Ignores a failure, since the session then expires by itself. */
  closeSession(id: string) {
    this.call("DELETE", `sessions/${id}`).catch(() => undefined);
  }

  /** Makes a file a TEMP table of the session, and returns its number of rows. */
  async upload(session: string, table: string, file: Call["file"], signal?: AbortSignal) {
    const path = `sessions/${session}/tables/${encodeURIComponent(table)}`;
    return (await this.call<{ rows: number }>("PUT", path, { file, signal })).rows;
  }

  async flows(signal?: AbortSignal) {
    return (await this.call<{ flows: string[] }>("GET", "flows", { signal })).flows;
  }

  flow(name: string) {
    return this.call<unknown>("GET", flowPath(name));
  }

  async saveFlow(name: string, json: unknown) {
    // A browser resolves these two as paths, however they are escaped.
    if (name === "." || name === "..") throw new Error(`A flow cannot be called “${name}”.`);
    await this.call("PUT", flowPath(name), { json });
  }

  async deleteFlow(name: string) {
    await this.call("DELETE", flowPath(name));
  }
}
