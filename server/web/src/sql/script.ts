/** Splits a script into statements, since the server takes one at a time. */

export interface Statement {
  text: string;
  /** Where it starts in the script. */
  from: number;
}

/** Comments, strings, quoted names and dollar-quoted bodies are single tokens, since they may hold a semicolon. */
const TOKEN = new RegExp(
  [
    /--[^\n]*/,
    /\/\*/,
    /[eE]'(?:\\.|''|[^'\\])*'?/,
    /'[^']*'?/,
    /"[^"]*"?/,
    /`[^`]*`?/,
    /(\$(?:[\p{L}_][\p{L}\d_]*)?\$).*?(?:\1|$)/u,
    /[\p{L}\d_][\p{L}\d_$]*/u,
    /\S/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gsu",
);

/** The offset after the block comment that starts at `from`. Block comments nest. */
function endOfComment(script: string, from: number): number {
  let depth = 0;
  for (const mark of script.slice(from).matchAll(/\/\*|\*\//g)) {
    depth += mark[0] === "/*" ? 1 : -1;
    if (depth === 0) return from + mark.index + 2;
  }
  return script.length;
}

/** The statements of a script, without their semicolons and the comments around them. */
export function statements(script: string): Statement[] {
  const spans: { from: number; to: number }[] = [];
  const tokens = new RegExp(TOKEN);
  let open: { from: number; to: number } | undefined;
  for (let token = tokens.exec(script); token; token = tokens.exec(script)) {
    if (token[0] === "/*") {
      tokens.lastIndex = endOfComment(script, token.index);
    } else if (token[0] === ";") {
      open = undefined;
    } else if (!token[0].startsWith("--")) {
      if (!open) {
        open = { from: token.index, to: 0 };
        spans.push(open);
      }
      open.to = tokens.lastIndex;
    }
  }
  return spans.map(({ from, to }) => ({ text: script.slice(from, to), from }));
}

/** The server counts lines and code points from 1; JavaScript counts UTF-16 units from 0. */
export function offsetOf(text: string, line: number, column: number): number {
  const lines = text.split("\n");
  const before = lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, 0);
  const within = Array.from(lines[line - 1] ?? "").slice(0, column - 1);
  return Math.min(before + within.join("").length, text.length);
}
