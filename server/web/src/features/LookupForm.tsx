import { useCallback, useMemo, useState } from "react";
import { fullName, type Feature } from "../api/catalog";
import type { Column, Result } from "../api/client";
import { useAction, useLoad } from "../api/hooks";
import { useWorkspace } from "../api/workspace";
import { Grid } from "../controls/Grid";
import { Labelled, Select, tableChoices, Text } from "../controls/inputs";
import { Busy, Failure, Loaded } from "../controls/states";
import { keysOf, leavesOf, lookupSql } from "./lookup";

const READ_FROM = tableChoices({ online: "The online store", source: "The source" });

export function LookupForm({ feature, all }: { feature: Feature; all: Feature[] }) {
  const { client } = useWorkspace();
  const leaves = useMemo(() => leavesOf(feature, all), [feature, all]);
  const keys = useLoad(useCallback((signal: AbortSignal) => keysOf(leaves, client, signal), [leaves, client]));
  const aggregates = leaves.filter(({ kind }) => kind === "aggregate");
  const isOnline = aggregates.length > 0 && aggregates.every(({ online_in }) => online_in !== null);

  const [values, setValues] = useState(new Map<string, string>());
  const [readFrom, setReadFrom] = useState("online");
  const [time, setTime] = useState("");
  const [result, setResult] = useState<Result>();
  const work = useAction();
  const readsOnline = isOnline && readFrom === "online";

  const lookUp = (columns: Column[]) =>
    work.start(async (signal) => {
      const given = columns.map((column) => ({ ...column, value: values.get(column.name) ?? "" }));
      setResult(undefined);
      setResult(await client.sql(lookupSql(fullName(feature), given, readsOnline ? null : time), { signal }));
    });

  return (
    <Loaded from={keys} keep>
      {(columns) => (
        <>
          <form
            className="lookup"
            onSubmit={(event) => {
              event.preventDefault();
              lookUp(columns);
            }}
          >
            {columns.map(({ name, type }) => (
              <Labelled key={name} label={name}>
                {(id) => (
                  <Text
                    id={id}
                    required
                    placeholder={type}
                    value={values.get(name) ?? ""}
                    onChange={(to) => setValues(new Map(values).set(name, to))}
                  />
                )}
              </Labelled>
            ))}
            {isOnline && (
              <Labelled label="Read from">
                {(id) => <Select id={id} choices={READ_FROM} value={readFrom} onChange={setReadFrom} />}
              </Labelled>
            )}
            {!readsOnline && (
              <Labelled label="As of (UTC)">
                {(id) => <Text id={id} placeholder="Now, or 2025-01-31 12:00:00" value={time} onChange={setTime} />}
              </Labelled>
            )}
            <button className="primary">Look up</button>
          </form>
          {work.pending && <Busy label="Looking up…" />}
          {work.error && <Failure error={work.error} />}
          {result && <Grid result={result} label="Values" />}
        </>
      )}
    </Loaded>
  );
}
