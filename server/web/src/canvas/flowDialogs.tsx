import { useCallback, useState } from "react";
import { useAction, useLoad } from "../api/hooks";
import { useWorkspace } from "../api/workspace";
import { Dialog } from "../controls/Dialog";
import { IconButton } from "../controls/Icon";
import { Labelled, Text } from "../controls/inputs";
import { Empty, Failure, Loaded } from "../controls/states";
import { fromDocument } from "../flow/document";
import type { Flow } from "../flow/flow";
import { sameName } from "../sql/text";

function useFlowNames() {
  const { client } = useWorkspace();
  return useLoad(useCallback((signal: AbortSignal) => client.flows(signal), [client]));
}

export function SaveDialog(props: {
  current: string | null;
  onSave: (name: string) => Promise<void>;
  onClose: () => void;
}) {
  const [name, setName] = useState(props.current ?? "");
  const names = useFlowNames();
  const replaces = name.trim() !== props.current && names.value?.some((each) => sameName(each, name.trim()));
  const action = {
    label: replaces ? "Replace" : "Save",
    disabled: names.pending,
    run: () => props.onSave(name.trim()),
  };
  return (
    <Dialog title="Save the flow" action={action} onClose={props.onClose}>
      <Labelled label="Name">
        {(id) => <Text id={id} required pattern=".*\S.*" maxLength={200} value={name} onChange={setName} />}
      </Labelled>
      {replaces && <p className="warning">You have a flow of this name already.</p>}
    </Dialog>
  );
}

interface OpenProps {
  isUnsaved: boolean;
  onOpen: (name: string, flow: Flow) => void;
  onDeleted: (name: string) => void;
  onClose: () => void;
}

export function OpenDialog({ isUnsaved, onOpen, onDeleted, onClose }: OpenProps) {
  const { client } = useWorkspace();
  const names = useFlowNames();
  const work = useAction();
  // The flow whose deletion waits for confirmation.
  const [toDelete, setToDelete] = useState<string>();
  const open = (name: string) =>
    work.start(async (signal) => {
      const flow = fromDocument(await client.flow(name));
      signal.throwIfAborted();
      onOpen(name, flow);
      onClose();
    });
  const remove = (name: string) =>
    work.start(async () => {
      await client.deleteFlow(name);
      onDeleted(name);
      names.retry();
    });
  return (
    <Dialog title="Open a flow" onClose={onClose}>
      {isUnsaved && <p className="warning">Opening a flow discards the unsaved changes on the canvas.</p>}
      <Loaded from={names} keep>
        {(all) =>
          all.length === 0 ? (
            <Empty title="No saved flows">The flows that you save are listed here.</Empty>
          ) : (
            <ul className="flows">
              {all.map((name) => (
                <li key={name}>
                  <button type="button" className="quiet grow" onClick={() => open(name)}>
                    {name}
                  </button>
                  {name === toDelete ? (
                    <button type="button" className="danger" autoFocus onClick={() => remove(name)}>
                      Delete for good
                    </button>
                  ) : (
                    <IconButton icon="trash" label={`Delete ${name}`} onClick={() => setToDelete(name)} />
                  )}
                </li>
              ))}
            </ul>
          )
        }
      </Loaded>
      {work.error && <Failure error={work.error} />}
    </Dialog>
  );
}
