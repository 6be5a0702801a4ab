const PATHS = {
  table: "M2.5 3h11v10h-11zM2.5 6.5h11M6.5 6.5V13",
  filter: "M2 3h12L9.5 8.5V13l-3-1.5v-3z",
  select: "M2.5 3h4v10h-4zM9.5 3h4v10h-4z",
  join: "M2 4h3l3 4h6M2 12h3l3-4M11.5 5.5 14 8l-2.5 2.5",
  training_set: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 4.5V8l2.5 1.5",
  operator: "M4.5 2.5a2 2 0 1 0 .01 0M12 5a2 2 0 1 0 .01 0M6 10a2 2 0 1 0 .01 0",
  close: "M4 4l8 8M12 4l-8 8",
  trash: "M3 4.5h10M6 4.5v-2h4v2M4.5 4.5l.5 9h6l.5-9",
  upload: "M8 10.5v-8M5 5.5l3-3 3 3M3 10.5v3h10v-3",
  refresh: "M13 8a5 5 0 1 1-1.7-3.7L13 6M13 2.5V6H9.5",
  undo: "M6 3 3 6l3 3M3 6h6.5a3.5 3.5 0 0 1 0 7H6",
  redo: "M10 3l3 3-3 3M13 6H6.5a3.5 3.5 0 0 0 0 7H10",
  theme: "M8 2a6 6 0 1 0 6 7 4.7 4.7 0 0 1-6-7",
};

export type IconName = keyof typeof PATHS;

export const Icon = ({ name }: { name: IconName }) => (
  <svg className={`icon icon-${name}`} viewBox="0 0 16 16" aria-hidden>
    <path d={PATHS[name]} />
  </svg>
);

export function IconButton(props: { icon: IconName; label: string; disabled?: boolean; onClick: () => void }) {
  const { icon, label, ...rest } = props;
  return (
    <button type="button" className="quiet square" aria-label={label} title={label} {...rest}>
      <Icon name={icon} />
    </button>
  );
}
