import { useState } from "react";
import { useWorkspace } from "../api/workspace";
import { Icon, IconButton } from "../controls/Icon";
import { Text } from "../controls/inputs";
import { Loaded } from "../controls/states";
import type { Settings } from "../flow/flow";
import { titleOf, TRANSFORMS, type Library } from "../flow/steps";
import { UploadDialog } from "./UploadDialog";

/** The type of a drag's data, which is a step's settings as JSON. */
export const DRAGGED = "application/x-tarn-step";

export function Palette({ library, onAdd }: { library: Library; onAdd: (settings: Settings) => void }) {
  const { tables, operators } = useWorkspace();
  const [search, setSearch] = useState("");
  const [isUploading, setUploading] = useState(false);

  const list = (items: { settings: Settings; note: string }[], empty = "") => {
    const matches = (text: string) => text.toLowerCase().includes(search.trim().toLowerCase());
    const shown = items.filter(({ settings }) => matches(titleOf(settings, library)));
    if (shown.length === 0) return <p className="hint">{items.length > 0 ? "Nothing matches." : empty}</p>;
    return shown.map(({ settings, note }) => (
      // Not a <button>, which Firefox does not let be dragged.
      <div
        key={JSON.stringify(settings)}
        className="item"
        role="button"
        tabIndex={0}
        title={note}
        draggable
        onDragStart={({ dataTransfer }) => dataTransfer.setData(DRAGGED, JSON.stringify(settings))}
        onClick={() => onAdd(settings)}
        onKeyDown={(event) => {
          if (event.key !== "Enter" && event.key !== " ") return;
          event.preventDefault();
          onAdd(settings);
        }}
      >
        <Icon name={settings.kind} />
        <span>{titleOf(settings, library)}</span>
      </div>
    ));
  };

  return (
    <aside className="palette" aria-label="Palette">
      <Text type="search" aria-label="Search the palette" placeholder="Search" value={search} onChange={setSearch} />
      <section aria-label="Tables" className="tables">
        <header>
          <h2>Tables</h2>
          <IconButton icon="upload" label="Upload a file" onClick={() => setUploading(true)} />
        </header>
        <div>
          <Loaded from={tables} keep>
            {(all) =>
              list(
                all.map(({ name, comment }) => ({
                  settings: { kind: "table", name },
                  note: comment ?? name.join("."),
                })),
                "No tables yet. Upload a CSV or Parquet file.",
              )
            }
          </Loaded>
        </div>
      </section>
      <section aria-label="Transforms">
        <h2>Transforms</h2>
        {list(TRANSFORMS)}
      </section>
      <section aria-label="Operators">
        <h2>Operators</h2>
        <Loaded from={operators} keep>
          {(all) =>
            list(
              all.map((each) => ({
                settings: { kind: "operator", function: each.function, values: {} },
                note: each.comment ?? each.function,
              })),
              "There are no operators that you may call.",
            )
          }
        </Loaded>
      </section>
      {isUploading && (
        <UploadDialog onUploaded={(name) => onAdd({ kind: "table", name })} onClose={() => setUploading(false)} />
      )}
    </aside>
  );
}
