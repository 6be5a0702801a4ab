import { fullName, type Feature } from "../api/catalog";
import { Loaded } from "../controls/states";
import { Code } from "../editor/Code";
import { useQuery } from "../output/useQuery";
import { Lineage } from "./Lineage";
import { leavesOf } from "./lookup";
import { LookupForm } from "./LookupForm";
import { Materializations } from "./Materializations";

interface Props {
  feature: Feature;
  all: Feature[];
  onChoose: (feature: Feature) => void;
}

export function FeatureDetail({ feature, all, onChoose }: Props) {
  const statement = useQuery<{ definition: string }>(`SHOW CREATE FEATURE ${fullName(feature)}`);
  const facts = {
    Type: feature.data_type,
    Entity: feature.entity_columns.join(", "),
    Time: feature.timeseries,
    Filter: feature.filter,
  };
  return (
    <article className="feature" aria-label={feature.name}>
      <header>
        <h2>{feature.name}</h2>
        {feature.comment && <p>{feature.comment}</p>}
        <dl className="facts">
          {Object.entries(facts).map(
            ([term, value]) =>
              value && (
                <div key={term}>
                  <dt>{term}</dt>
                  <dd>{value}</dd>
                </div>
              ),
          )}
        </dl>
      </header>
      <section aria-label="Definition">
        <h3>Definition</h3>
        <Loaded from={statement} keep>
          {({ rows }) => <Code sql={rows[0]?.definition ?? ""} label="The feature's statement" />}
        </Loaded>
      </section>
      <section aria-label="Lineage">
        <h3>Lineage</h3>
        <Lineage feature={feature} all={all} onChoose={onChoose} />
      </section>
      <section aria-label="Materializations">
        <h3>Materializations</h3>
        <Materializations feature={feature} leaves={leavesOf(feature, all)} />
      </section>
      <section aria-label="Look up by key">
        <h3>Look up by key</h3>
        <LookupForm feature={feature} all={all} />
      </section>
    </article>
  );
}
