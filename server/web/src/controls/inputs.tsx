import { useId, useState, type ComponentProps, type ReactNode } from "react";
import type { Column } from "../api/client";
import type { Choice } from "../flow/fields";

export const columnChoices = (columns: Column[] = []): Choice[] =>
  columns.map(({ name, type }) => ({ value: name, label: name, note: type }));

/** Choices from an object that maps each value to its label. */
export const tableChoices = (table: Record<string, string>): Choice[] =>
  Object.entries(table).map(([value, label]) => ({ value, label }));

export function Labelled({ label, children }: { label: string; children: (id: string) => ReactNode }) {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      {children(id)}
    </div>
  );
}

type TextProps = Omit<ComponentProps<"input">, "onChange"> & { onChange: (value: string) => void };

export const Text = ({ onChange, ...rest }: TextProps) => (
  <input
    type="text"
    autoComplete="off"
    spellCheck={false}
    {...rest}
    onChange={(event) => onChange(event.target.value)}
  />
);

export const Check = (props: { label: string; checked: boolean; onChange: (checked: boolean) => void }) => (
  <label className="check">
    <input type="checkbox" checked={props.checked} onChange={(event) => props.onChange(event.target.checked)} />
    <span>{props.label}</span>
  </label>
);

/** A value that is no longer among the choices stays in sight, so that it can be changed. */
const including = (choices: Choice[], values: string[]): Choice[] => [
  ...choices,
  ...values
    .filter((value) => value !== "" && !choices.some((choice) => choice.value === value))
    .map((value) => ({ value, label: value })),
];

interface SelectProps extends Omit<ComponentProps<"select">, "onChange"> {
  value: string;
  choices: Choice[];
  /** The label of the empty value, if that is allowed. */
  none?: string;
  onChange: (value: string) => void;
}

export const Select = ({ choices, none, onChange, ...rest }: SelectProps) => (
  <select {...rest} onChange={(event) => onChange(event.target.value)}>
    {none !== undefined && <option value="">{none}</option>}
    {including(choices, [rest.value]).map(({ value, label }) => (
      <option key={value} value={value}>
        {label}
      </option>
    ))}
  </select>
);

interface ChecklistProps {
  label: string;
  choices: Choice[];
  values: string[];
  empty: string;
  onChange: (values: string[]) => void;
}

/** Values keep the order in which they were ticked. */
export function Checklist({ label, choices, values, empty, onChange }: ChecklistProps) {
  const [search, setSearch] = useState("");
  const all = including(choices, values);
  const shown = all.filter((choice) => choice.label.toLowerCase().includes(search.toLowerCase()));
  return (
    <div className="checklist" role="group" aria-label={label}>
      {(all.length > 12 || search) && (
        <Text type="search" aria-label="Search the choices" placeholder="Search" value={search} onChange={setSearch} />
      )}
      <div>
        {shown.map(({ value, label: text, note }) => (
          <label key={value} className="check">
            <input
              type="checkbox"
              checked={values.includes(value)}
              onChange={({ target }) =>
                onChange(target.checked ? [...values, value] : values.filter((v) => v !== value))
              }
            />
            <span title={text}>{text}</span>
            {note && <small aria-hidden>{note}</small>}
          </label>
        ))}
        {shown.length === 0 && <p className="hint">{search ? "Nothing matches." : empty}</p>}
      </div>
    </div>
  );
}
