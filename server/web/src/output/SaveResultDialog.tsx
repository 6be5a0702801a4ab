import { useState } from "react";
import { shortName } from "../api/catalog";
import { useWorkspace } from "../api/workspace";
import { creation, Destination, nameOf, NEW_TARGET } from "../canvas/Destination";
import { Dialog } from "../controls/Dialog";
import { Labelled, Select, tableChoices } from "../controls/inputs";

const KINDS = {
  VIEW: "A view, which is computed on each read",
  TABLE: "A table, which keeps the rows as they are now",
};

export function SaveResultDialog(props: { sql: string; onSaved: (message: string) => void; onClose: () => void }) {
  const { client, refresh } = useWorkspace();
  const [kind, setKind] = useState<keyof typeof KINDS>("VIEW");
  const [target, setTarget] = useState(NEW_TARGET);
  const run = async (signal: AbortSignal) => {
    await client.sql(creation(kind, target, props.sql), { signal });
    props.onSaved(`Saved as the ${kind.toLowerCase()} ${shortName(nameOf(target))}`);
    refresh();
  };
  return (
    <Dialog title="Save the result" action={{ label: "Save", run }} onClose={props.onClose}>
      <Labelled label="Save as">
        {(id) => (
          <Select
            id={id}
            choices={tableChoices(KINDS)}
            value={kind}
            onChange={(to) => setKind(to as keyof typeof KINDS)}
          />
        )}
      </Labelled>
      <Destination target={target} onChange={setTarget} />
    </Dialog>
  );
}
