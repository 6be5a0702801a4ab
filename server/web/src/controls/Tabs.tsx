interface Props<T extends string> {
  label: string;
  tabs: readonly T[];
  current: T;
  onChange: (tab: T) => void;
}

export function Tabs<T extends string>({ label, tabs, current, onChange }: Props<T>) {
  return (
    <div
      className="tabs"
      role="tablist"
      aria-label={label}
      onKeyDown={({ key, currentTarget }) => {
        const move = key === "ArrowRight" ? 1 : key === "ArrowLeft" ? tabs.length - 1 : 0;
        const index = (tabs.indexOf(current) + move) % tabs.length;
        if (move === 0) return;
        onChange(tabs[index] ?? current);
        currentTarget.querySelectorAll("button")[index]?.focus();
      }}
    >
      {tabs.map((tab) => (
        <button
          key={tab}
          type="button"
          role="tab"
          aria-selected={tab === current}
          tabIndex={tab === current ? 0 : -1}
          onClick={() => onChange(tab)}
        >
          {tab}
        </button>
      ))}
    </div>
  );
}
