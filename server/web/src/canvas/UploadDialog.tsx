import { useState } from "react";
import { useWorkspace } from "../api/workspace";
import { Dialog } from "../controls/Dialog";
import { Labelled } from "../controls/inputs";
import type { Name } from "../sql/text";
import { creation, Destination, nameOf, NEW_TARGET } from "./Destination";

const MAX_MEBIBYTES = 512;

const suggestedName = (file?: File) =>
  (file?.name ?? "")
    .replace(/\.[^.]*$/, "")
    .replace(/[^\p{L}\p{N}]+/gu, "_")
    .replace(/^_|_$/g, "")
    .toLowerCase();

export function UploadDialog({ onUploaded, onClose }: { onUploaded: (name: Name) => void; onClose: () => void }) {
  const { client, refresh } = useWorkspace();
  const [file, setFile] = useState<File>();
  const [target, setTarget] = useState(NEW_TARGET);

  const run = async (signal: AbortSignal) => {
    if (!file?.size) throw new Error("The file is empty.");
    if (file.size > MAX_MEBIBYTES * 2 ** 20) throw new Error(`An upload is limited to ${MAX_MEBIBYTES} MiB.`);
    // A Parquet file starts with these magic bytes.
    const type = (await file.slice(0, 4).text()) === "PAR1" ? "application/vnd.apache.parquet" : "text/csv";
    // An upload is a TEMP table, so it needs a session, in which it is copied to a stored table.
    const session = await client.openSession();
    try {
      await client.upload(session, "uploaded", { body: file, type }, signal);
      await client.sql(creation("TABLE", target, "SELECT * FROM uploaded"), { session, signal });
    } finally {
      client.closeSession(session);
    }
    refresh();
    onUploaded(nameOf(target));
  };

  const choose = (chosen?: File) => {
    // Suggest the file's name, unless the user has typed another.
    if (target.name === suggestedName(file) || !target.name) setTarget({ ...target, name: suggestedName(chosen) });
    setFile(chosen);
  };

  return (
    <Dialog title="Upload a file as a table" action={{ label: "Upload", run }} onClose={onClose}>
      <Labelled label="CSV or Parquet file">
        {(id) => (
          <input
            id={id}
            type="file"
            required
            accept=".csv,.parquet"
            onChange={(event) => choose(event.target.files?.[0])}
          />
        )}
      </Labelled>
      <Destination target={target} onChange={setTarget} />
    </Dialog>
  );
}
