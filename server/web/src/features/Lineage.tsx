import { shortName, type Feature } from "../api/catalog";
import { parseName } from "../sql/text";
import { featureNamed, inputsOf, leavesOf, requestOf } from "./lookup";

interface Card {
  title: string;
  note: string;
  feature?: Feature;
}

/** A card for each table that `leaves` read, with the columns that they use, and for each request. */
function origins(leaves: Feature[]): Card[] {
  const tables = new Map<string, Set<string>>();
  for (const leaf of leaves.filter(({ kind }) => kind === "aggregate")) {
    for (const table of leaf.uses) {
      tables.set(table, new Set([...(tables.get(table) ?? []), ...(leaf.input_columns ?? [])]));
    }
  }
  return [
    ...[...tables].map(([table, columns]) => ({ title: shortName(parseName(table)), note: [...columns].join(", ") })),
    ...leaves.flatMap((leaf) => requestOf(leaf) ?? []).map(({ name }) => ({ title: "The request", note: name })),
  ];
}

export function Lineage({
  feature,
  all,
  onChoose,
}: {
  feature: Feature;
  all: Feature[];
  onChoose: (to: Feature) => void;
}) {
  const inputs = inputsOf(feature, all).map((input) => ({ title: input.name, note: input.definition, feature: input }));
  const users = feature.used_by.map(({ kind, name }): Card => {
    if (name === null) return { title: `another user's ${kind}`, note: "" };
    const target = kind === "feature" ? featureNamed(all, name) : undefined;
    return { title: shortName(parseName(name)), note: kind, feature: target };
  });
  const stages: [string, Card[]][] = [
    ["Sources", origins(leavesOf(feature, all))],
    ["Computed from", inputs],
    ["This feature", [{ title: feature.name, note: feature.data_type ?? "" }]],
    ["Used by", users],
  ];
  return (
    <div className="lineage">
      {stages
        .filter(([, cards]) => cards.length > 0)
        .map(([stage, cards]) => (
          <div key={stage} role="group" aria-label={stage} className={stage === "This feature" ? "current" : ""}>
            <h4>{stage}</h4>
            {cards.map(({ title, note, feature: target }, index) => (
              <div key={index} className="card">
                {target ? (
                  <button className="link" onClick={() => onChoose(target)}>
                    {title}
                  </button>
                ) : (
                  <strong>{title}</strong>
                )}
                <small>{note}</small>
              </div>
            ))}
          </div>
        ))}
    </div>
  );
}
