import { useId } from "react";
import type { Column } from "../api/client";
import { Checklist, columnChoices, Select, Text } from "../controls/inputs";
import { itemsOf, problemOf, REQUIRED, valueOf, type Field, type Value, type Values } from "../flow/fields";

interface Props {
  values: Values;
  /** The input's columns, once it is connected and ready. */
  columns?: Column[];
}

type FieldProps = Props & { field: Field; onChange: (value: Value) => void };

function Widget({ field, values, columns, onChange, ...control }: FieldProps & { id: string }) {
  const value = valueOf(field, values);
  const text = Array.isArray(value) ? value.join("\n") : String(value ?? "");
  const choices = field.choices === "columns" ? columnChoices(columns) : (field.choices ?? []);
  const needsInput = field.choices === "columns" && !columns;
  const { minimum: min, maximum: max, rows = 3 } = field.limits;
  const step = field.limits.step ?? (field.type === "integer" ? 1 : "any");
  const typed = { ...control, value: text, placeholder: field.placeholder };

  switch (field.widget) {
    case "checkbox":
    case "toggle":
      return (
        <input
          {...control}
          type="checkbox"
          role={field.widget === "toggle" ? "switch" : undefined}
          checked={value === true}
          onChange={({ target }) => onChange(target.checked)}
        />
      );
    case "number":
      return <Text {...typed} type="number" min={min} max={max} step={step} onChange={onChange} />;
    case "slider": {
      // By default a hundredth of the range, rounded to hide floating-point error.
      const sliderStep = step === "any" ? Number((((max ?? 100) - (min ?? 0)) / 100).toPrecision(12)) : step;
      return (
        <div className="slider">
          <Text
            {...control}
            type="range"
            min={min}
            max={max}
            step={sliderStep}
            value={text || min}
            onChange={onChange}
          />
          <Text
            type="number"
            aria-label={`${field.title}, as a number`}
            {...{ min, max, step }}
            value={text}
            onChange={onChange}
          />
        </div>
      );
    }
    case "select": {
      const unset = needsInput ? "Connect an input first" : field.required ? "Choose…" : "None";
      const none = field.default === undefined || text === "" ? unset : undefined;
      return <Select {...control} choices={choices} none={none} value={text} onChange={onChange} />;
    }
    case "multi-select": {
      const empty = needsInput ? "Connect an input to see its columns." : "There is nothing to choose from.";
      return (
        <Checklist
          label={field.title}
          choices={choices}
          values={itemsOf(field, values)}
          empty={empty}
          onChange={onChange}
        />
      );
    }
    case "list":
      return (
        <textarea
          {...typed}
          rows={rows}
          placeholder={field.placeholder ?? "One value on each line"}
          onChange={({ target }) => onChange(target.value.split("\n"))}
        />
      );
    case "textarea":
    case "expression":
      return (
        <textarea
          {...typed}
          className={field.widget}
          rows={rows}
          spellCheck={false}
          onChange={({ target }) => onChange(target.value)}
        />
      );
    default:
      return <Text {...typed} inputMode={field.type === "string" ? "text" : "decimal"} onChange={onChange} />;
  }
}

function FormField(props: FieldProps) {
  const id = useId();
  const { field, values, columns } = props;
  const problem = problemOf(field, values, columns);
  // An empty field is not a mistake yet.
  const mistake = problem === REQUIRED ? undefined : problem;
  const aria = { "aria-describedby": `${id}-notes`, "aria-invalid": !!mistake, "aria-required": field.required };
  return (
    <div className={["checkbox", "toggle"].includes(field.widget) ? "field flag" : "field"}>
      <div className="caption">
        <label htmlFor={id}>{field.title}</label>
        {problem === REQUIRED && <span className="tag warning">Required</span>}
      </div>
      <Widget {...props} {...aria} id={id} />
      <div id={`${id}-notes`} className="notes" aria-live="polite">
        {mistake && <p className="problem">{mistake}</p>}
        {field.description && <p className="hint">{field.description}</p>}
      </div>
    </div>
  );
}

/** The form that an operator's YAML describes. */
export function OperatorForm({
  fields,
  onChange,
  ...rest
}: Props & { fields: Field[]; onChange: (values: Values) => void }) {
  return fields.map((field) => (
    <FormField
      key={field.name}
      field={field}
      {...rest}
      onChange={(value) => onChange({ ...rest.values, [field.name]: value })}
    />
  ));
}
