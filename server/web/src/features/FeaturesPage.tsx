import { useState } from "react";
import { fullName, type Feature } from "../api/catalog";
import { useWorkspace } from "../api/workspace";
import { Text } from "../controls/inputs";
import { Empty, Loaded } from "../controls/states";
import { FeatureDetail } from "./FeatureDetail";

function Browser({ all }: { all: Feature[] }) {
  const [search, setSearch] = useState("");
  const [chosen, choose] = useState<string>();
  const matches = (feature: Feature) =>
    [fullName(feature), feature.definition, feature.source, feature.comment].some((text) =>
      text?.toLowerCase().includes(search.trim().toLowerCase()),
    );
  const shown = all.filter(matches);
  const current = all.find((feature) => fullName(feature) === chosen) ?? shown[0];
  return (
    <div className="features-page">
      <aside className="palette" aria-label="Features">
        <Text type="search" aria-label="Search the features" placeholder="Search" value={search} onChange={setSearch} />
        {[...new Set(shown.map(({ schema }) => schema))].map((schema) => (
          <section key={schema}>
            <h2>{schema}</h2>
            {shown
              .filter((feature) => feature.schema === schema)
              .map((feature) => (
                <button
                  key={feature.name}
                  className="item"
                  aria-current={feature === current}
                  onClick={() => choose(fullName(feature))}
                >
                  <span title={feature.name}>{feature.name}</span>
                  {feature.online_in && <small className="tag good">online</small>}
                </button>
              ))}
          </section>
        ))}
        {shown.length === 0 && <p className="hint">Nothing matches.</p>}
      </aside>
      {current && (
        <FeatureDetail key={fullName(current)} feature={current} all={all} onChoose={(to) => choose(fullName(to))} />
      )}
    </div>
  );
}

export function FeaturesPage() {
  return (
    <Loaded from={useWorkspace().features} keep>
      {(all) =>
        all.length > 0 ? (
          <Browser all={all} />
        ) : (
          <Empty title="No features yet">
            Define one with <code>CREATE FEATURE</code> in the <a href="#sql">SQL editor</a>, or ask its owner for{" "}
            <code>READ FEATURE</code>.
          </Empty>
        )
      }
    </Loaded>
  );
}
