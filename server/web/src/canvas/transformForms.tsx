import type { ReactNode } from "react";
import type { Column } from "../api/client";
import { IconButton } from "../controls/Icon";
import { Checklist, columnChoices, Labelled, Select, tableChoices, Text } from "../controls/inputs";
import { COMPARISONS, JOINS, type Condition, type Settings, type SettingsOf } from "../flow/flow";
import { isUnary } from "../flow/steps";
import { sameName } from "../sql/text";

interface Props<Kind> {
  settings: SettingsOf<Kind>;
  columns?: Column[];
  onChange: (settings: Settings) => void;
}

interface RepeatedProps<T> {
  noun: string;
  items: T[];
  blank: T;
  onChange: (items: T[]) => void;
  children: (item: T, set: (changes: Partial<T>) => void) => ReactNode;
}

/** A list of sub-forms, with buttons to add and remove them. */
function Repeated<T>({ noun, items, blank, onChange, children }: RepeatedProps<T>) {
  return (
    <>
      {items.map((item, index) => (
        <div key={index} className="clause" role="group" aria-label={`${noun} ${index + 1}`}>
          <div>{children(item, (changes) => onChange(items.with(index, { ...item, ...changes })))}</div>
          <IconButton
            icon="close"
            label={`Remove ${noun.toLowerCase()} ${index + 1}`}
            onClick={() => onChange(items.toSpliced(index, 1))}
          />
        </div>
      ))}
      <button onClick={() => onChange([...items, blank])}>Add a {noun.toLowerCase()}</button>
    </>
  );
}

function Operand({ type = "", value, onChange }: { type?: string; value: string; onChange: (value: string) => void }) {
  const shared = { "aria-label": "Value", value, onChange };
  if (type === "BOOLEAN")
    return <Select {...shared} none="Value…" choices={tableChoices({ true: "true", false: "false" })} />;
  const example = type === "DATE" ? "2025-01-31" : type.startsWith("TIMESTAMP") ? "2025-01-31 12:00:00" : "Value";
  return <Text {...shared} placeholder={example} />;
}

export function FilterForm({ settings, columns, onChange }: Props<"filter">) {
  const blank: Condition = { column: "", comparison: "=", value: "" };
  return (
    <>
      <Labelled label="Keep rows that meet">
        {(id) => (
          <Select
            id={id}
            choices={tableChoices({ all: "All conditions", any: "Any condition" })}
            value={settings.any ? "any" : "all"}
            onChange={(value) => onChange({ ...settings, any: value === "any" })}
          />
        )}
      </Labelled>
      <Repeated
        noun="Condition"
        items={settings.conditions}
        blank={blank}
        onChange={(conditions) => onChange({ ...settings, conditions })}
      >
        {({ column, comparison, value }, set) => (
          <>
            <Select
              aria-label="Column"
              none="Column…"
              choices={columnChoices(columns)}
              value={column}
              onChange={(to) => set({ column: to })}
            />
            <Select
              aria-label="Comparison"
              choices={tableChoices(COMPARISONS)}
              value={comparison}
              onChange={(to) => set({ comparison: to as Condition["comparison"] })}
            />
            {!isUnary(comparison) && (
              <Operand
                type={columns?.find(({ name }) => name === column)?.type}
                value={value}
                onChange={(to) => set({ value: to })}
              />
            )}
          </>
        )}
      </Repeated>
    </>
  );
}

export function SelectForm({ settings, columns, onChange }: Props<"select">) {
  const kept = settings.columns;
  const keep = (names: string[]) =>
    onChange({
      ...settings,
      columns: names.map((name) => kept.find((each) => each.name === name) ?? { name, alias: "" }),
    });
  const hasAll = columns?.every(({ name }) => kept.some((each) => each.name === name));
  return (
    <>
      <div className="field">
        <div className="caption">
          Columns to keep
          {columns && (
            <button className="link" onClick={() => keep(hasAll ? [] : columns.map(({ name }) => name))}>
              {hasAll ? "None" : "All"}
            </button>
          )}
        </div>
        <Checklist
          label="Columns to keep"
          choices={columnChoices(columns)}
          values={kept.map(({ name }) => name)}
          empty="Connect an input to see its columns."
          onChange={keep}
        />
      </div>
      {kept.length > 0 && (
        <div className="field">
          <div className="caption">New names</div>
          {kept.map(({ name, alias }, index) => (
            <Text
              key={name}
              aria-label={`New name of ${name}`}
              placeholder={name}
              value={alias}
              onChange={(to) => onChange({ ...settings, columns: kept.with(index, { name, alias: to }) })}
            />
          ))}
        </div>
      )}
    </>
  );
}

export function JoinForm({ settings, columns, rightColumns, onChange }: Props<"join"> & { rightColumns?: Column[] }) {
  const sameOnRight = (left: string) => rightColumns?.find(({ name }) => sameName(name, left))?.name ?? "";
  return (
    <>
      <Labelled label="Rows to keep">
        {(id) => (
          <Select
            id={id}
            choices={tableChoices(JOINS)}
            value={settings.how}
            onChange={(how) => onChange({ ...settings, how: how as keyof typeof JOINS })}
          />
        )}
      </Labelled>
      <Repeated
        noun="Key"
        items={settings.keys}
        blank={{ left: "", right: "" }}
        onChange={(keys) => onChange({ ...settings, keys })}
      >
        {({ left, right }, set) => (
          <>
            <Select
              aria-label="Left column"
              none="Left column…"
              choices={columnChoices(columns)}
              value={left}
              onChange={(to) => set({ left: to, right: right || sameOnRight(to) })}
            />
            <span className="hint">equals</span>
            <Select
              aria-label="Right column"
              none="Right column…"
              choices={columnChoices(rightColumns)}
              value={right}
              onChange={(to) => set({ right: to })}
            />
          </>
        )}
      </Repeated>
    </>
  );
}
