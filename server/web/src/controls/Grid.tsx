import { memo } from "react";
import type { Result } from "../api/client";
import { isNumericType } from "../sql/text";
import { cellText, counted } from "./format";

const MAX_CELL_CHARACTERS = 2000;

function Cell({ value, type }: { value: unknown; type: string }) {
  const alignment = isNumericType(type) ? "number" : "";
  if (value === null || value === undefined) return <td className={`null ${alignment}`}>NULL</td>;
  const whole = cellText(value);
  const text = whole.length > MAX_CELL_CHARACTERS ? `${whole.slice(0, MAX_CELL_CHARACTERS)}…` : whole;
  return (
    <td className={alignment} title={text.length > 40 ? text : undefined}>
      {text}
    </td>
  );
}

/** A result's rows, and whether they are all of them. */
export const Grid = memo(function Grid({ result, label }: { result: Result; label: string }) {
  const { columns, rows, truncated } = result;
  return (
    <div className="grid">
      <div className="scroll" tabIndex={0} role="group" aria-label={label}>
        <table aria-label={label}>
          <thead>
            <tr>
              {columns.map(({ name, type }) => (
                <th key={name} scope="col" className={isNumericType(type) ? "number" : ""}>
                  <span>{name}</span> <small title={type}>{type}</small>
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map((row, index) => (
              <tr key={index}>
                {columns.map(({ name, type }) => (
                  <Cell key={name} value={row[name]} type={type} />
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      <p className={truncated ? "count cut" : "count"} role="status">
        {truncated ? `Showing the first ${counted(rows.length, "row")}. There are more.` : counted(rows.length, "row")}
      </p>
    </div>
  );
});
