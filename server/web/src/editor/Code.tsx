import { classHighlighter, highlightCode } from "@lezer/highlight";
import { useState, type ReactNode } from "react";
import { dialect } from "./language";

/** SQL to read and to copy. */
export function Code({ sql, label, onEdit }: { sql: string; label: string; onEdit?: (sql: string) => void }) {
  const [copied, setCopied] = useState<{ sql: string; outcome: string }>();
  const parts: ReactNode[] = [];
  const put = (text: string, classes?: string) =>
    parts.push(
      <span key={parts.length} className={classes}>
        {text}
      </span>,
    );
  highlightCode(sql, dialect.language.parser.parse(sql), classHighlighter, put, () => put("\n"));

  // A page that is served over plain HTTP from another machine has no clipboard.
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(sql);
      setCopied({ sql, outcome: "Copied" });
    } catch {
      setCopied({ sql, outcome: "Select the text to copy it" });
    }
  };
  return (
    <div className="code">
      <pre tabIndex={0} role="group" aria-label={label}>
        {parts}
      </pre>
      <div className="actions">
        {onEdit && <button onClick={() => onEdit(sql)}>Open in the editor</button>}
        <button onClick={() => void copy()}>{copied?.sql === sql ? copied.outcome : "Copy"}</button>
      </div>
    </div>
  );
}
