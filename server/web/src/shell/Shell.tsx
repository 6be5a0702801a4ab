import { ReactFlowProvider } from "@xyflow/react";
import { useState, useSyncExternalStore } from "react";
import type { Client } from "../api/client";
import { useNewWorkspace, WorkspaceContext } from "../api/workspace";
import { CanvasPage } from "../canvas/CanvasPage";
import { IconButton } from "../controls/Icon";
import { EditorPage } from "../editor/EditorPage";
import { FeaturesPage } from "../features/FeaturesPage";
import { switchTheme } from "./theme";

const PAGES = { "#canvas": "Canvas", "#sql": "SQL editor", "#features": "Features" };

function onNavigation(notify: () => void) {
  addEventListener("hashchange", notify);
  return () => removeEventListener("hashchange", notify);
}

export function Shell({ client, user, onSignOut }: { client: Client; user: string; onSignOut: () => void }) {
  const workspace = useNewWorkspace(client, user);
  const page = useSyncExternalStore(onNavigation, () => (location.hash in PAGES ? location.hash : "#canvas"));
  const [incoming, setIncoming] = useState<{ sql: string }>();
  const edit = (sql: string) => {
    setIncoming({ sql });
    location.hash = "#sql";
  };
  return (
    <WorkspaceContext value={workspace}>
      <header className="top">
        <h1 className="brand">
          <img src="icon.svg" alt="" /> Tarn
        </h1>
        <nav aria-label="Pages">
          {Object.entries(PAGES).map(([hash, title]) => (
            <a key={hash} href={hash} aria-current={hash === page ? "page" : undefined}>
              {title}
            </a>
          ))}
        </nav>
        <IconButton icon="refresh" label="Reload tables, operators and features" onClick={workspace.refresh} />
        <IconButton icon="theme" label="Switch between light and dark" onClick={switchTheme} />
        <span className="user">{user}</span>
        <button className="quiet" onClick={onSignOut}>
          Sign out
        </button>
      </header>
      {/* These two stay mounted, so that an undo history or a running statement survives a change of page. */}
      <main hidden={page !== "#canvas"}>
        <ReactFlowProvider>
          <CanvasPage isShown={page === "#canvas"} onEditSql={edit} />
        </ReactFlowProvider>
      </main>
      <main hidden={page !== "#sql"}>
        <EditorPage isShown={page === "#sql"} incoming={incoming} />
      </main>
      {page === "#features" && (
        <main>
          <FeaturesPage />
        </main>
      )}
    </WorkspaceContext>
  );
}
