import type { Column } from "../api/client";
import { Icon, IconButton } from "../controls/Icon";
import { Labelled, Select } from "../controls/inputs";
import { Empty } from "../controls/states";
import { canConnect, connect, type Flow, type Settings, type Step } from "../flow/flow";
import { ready, type Plans } from "../flow/plan";
import { operatorOf, portsOf, titleOf, type Library } from "../flow/steps";
import { OperatorForm } from "./OperatorForm";
import { FilterForm, JoinForm, SelectForm } from "./transformForms";

export const focusInspector = () =>
  document.querySelector<HTMLElement>(".inspector .settings :is(select, input, textarea, [tabindex])")?.focus();

interface Props {
  flow: Flow;
  library: Library;
  plans?: Plans;
  step?: Step;
  onEdit: (how: (flow: Flow) => Flow) => void;
  onConfigure: (id: string, settings: Settings) => void;
  onPause: () => void;
  onRemove: (id: string) => void;
}

const Columns = ({ columns = [] }: { columns?: Column[] }) => (
  <ul className="columns" aria-label="Columns" tabIndex={0}>
    {columns.map(({ name, type }) => (
      <li key={name}>
        <span title={name}>{name}</span> <small title={type}>{type}</small>
      </li>
    ))}
  </ul>
);

/** The selected step's inputs and settings. */
export function Inspector({ flow, library, plans, step, onEdit, onConfigure, onPause, onRemove }: Props) {
  if (!step) {
    return (
      <aside className="inspector" aria-label="Settings">
        <Empty title="No step selected">Select a step to change its settings.</Empty>
      </aside>
    );
  }
  const { id, settings } = step;
  const operator = operatorOf(settings, library);
  const [columns, rightColumns] = step.inputs.map((input) => ready(plans, input)?.columns);
  const onChange = (changed: Settings) => onConfigure(id, changed);

  // The steps that can be an input. Those that share a title are told apart by id.
  const titles = flow.map((each) => titleOf(each.settings, library));
  const sources = flow.flatMap((each, index) => {
    const title = titles[index] ?? "";
    const label = titles.indexOf(title) === titles.lastIndexOf(title) ? title : `${title} (step ${each.id})`;
    return canConnect(flow, each.id, id) ? [{ value: each.id, label }] : [];
  });

  return (
    <aside className="inspector" aria-label="Settings" onBlur={onPause}>
      <header className="bar">
        <Icon name={settings.kind} />
        <h2 className="grow">{titleOf(settings, library)}</h2>
        <IconButton icon="trash" label="Remove this step" onClick={() => onRemove(id)} />
      </header>
      <div className="settings">
        {operator?.comment && <p className="hint">{operator.comment}</p>}
        {portsOf(settings, library).map((title, port) => (
          <Labelled key={title} label={title}>
            {(control) => (
              <Select
                id={control}
                none="Not connected"
                choices={sources}
                value={step.inputs[port] ?? ""}
                onChange={(source) => onEdit((old) => connect(old, source || null, id, port))}
              />
            )}
          </Labelled>
        ))}
        {settings.kind === "table" && (
          <>
            <p className="hint">{settings.name.join(".")}</p>
            <Columns columns={ready(plans, id)?.columns} />
          </>
        )}
        {settings.kind === "filter" && <FilterForm settings={settings} columns={columns} onChange={onChange} />}
        {settings.kind === "select" && <SelectForm settings={settings} columns={columns} onChange={onChange} />}
        {settings.kind === "join" && (
          <JoinForm settings={settings} columns={columns} rightColumns={rightColumns} onChange={onChange} />
        )}
        {operator && "values" in settings && (
          <OperatorForm
            fields={operator.fields}
            values={settings.values}
            columns={columns}
            onChange={(values) => onChange({ ...settings, values })}
          />
        )}
      </div>
    </aside>
  );
}
