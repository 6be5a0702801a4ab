/** Quoting names and values for SQL, and splitting dotted names. */

/** The parts of a name, such as catalog, schema and table. */
export type Name = readonly string[];

const PLAIN = /^[A-Za-z_][A-Za-z0-9_]*$/;
const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/** Always in quotes, since any word may be a keyword. */
export const identifier = (text: string) => `"${text.replaceAll('"', '""')}"`;

export const qualified = (name: Name) => name.map(identifier).join(".");

/** A name as Tarn prints it. For places where a keyword does no harm: functions, arguments and features. */
export const written = (name: Name) =>
  name.map((part) => (PLAIN.test(part) ? part : `\`${part.replaceAll("`", "``")}\``)).join(".");

export const isNumber = (text: string) => NUMBER.test(text.trim()) && Number.isFinite(Number(text));

export const string = (text: string) => `'${text.replaceAll("'", "''")}'`;

/** The digits as they were typed, so that a BIGINT loses none. */
export function number(text: string): string {
  if (!isNumber(text)) throw new Error(`“${text}” is not a number`);
  return text.trim().replace(/^\+/, "");
}

export const array = (items: readonly string[]) => `array(${items.join(", ")})`;

export const sameName = (a: string, b: string) => a.toLowerCase() === b.toLowerCase();

/** The parts of a dotted name, without their quotes. */
export function parseName(text: string): string[] {
  // Split at each dot that is not in quotes.
  const parts: string[] = [];
  let current = "";
  for (const [token] of text.matchAll(/`[^`]*`|"[^"]*"|./gs)) {
    if (token === ".") parts.push(current);
    current = token === "." ? "" : current + token;
  }
  return [...parts, current].map((part) => unquoted(part.trim()));
}

function unquoted(part: string): string {
  const quote = /^(["`]).*\1$/s.exec(part)?.[1];
  return quote ? part.slice(1, -1).replaceAll(quote + quote, quote) : part;
}

export const isNumericType = (type: string) => /^((TINY|SMALL|BIG)?INT|FLOAT|DOUBLE|DECIMAL)\b/.test(type);

export const isIntegerType = (type: string) => /^(TINY|SMALL|BIG)?INT\b/.test(type);
