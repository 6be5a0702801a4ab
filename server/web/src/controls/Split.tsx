import { useRef, useState, type ReactNode } from "react";

const MIN_PERCENT = 15;
const MAX_PERCENT = 85;

/** Two panes, one above the other, with a divider that the pointer or the arrow keys move. */
export function Split({ top, bottom, start }: { top: ReactNode; bottom: ReactNode; start: number }) {
  const [percent, setPercent] = useState(start);
  const whole = useRef<HTMLDivElement>(null);
  const moveTo = (to: number) => setPercent(Math.max(MIN_PERCENT, Math.min(MAX_PERCENT, to)));
  return (
    <div
      ref={whole}
      className="split"
      style={{ gridTemplateRows: `minmax(0, ${percent}fr) 1px minmax(0, ${100 - percent}fr)` }}
    >
      {top}
      <div
        role="separator"
        tabIndex={0}
        aria-label="Height of the upper pane"
        aria-valuenow={Math.round(percent)}
        aria-valuemin={MIN_PERCENT}
        aria-valuemax={MAX_PERCENT}
        onKeyDown={({ key }) => moveTo(percent + (key === "ArrowDown" ? 5 : key === "ArrowUp" ? -5 : 0))}
        onPointerDown={(event) => {
          event.preventDefault();
          event.currentTarget.setPointerCapture(event.pointerId);
        }}
        onPointerMove={({ currentTarget, pointerId, clientY }) => {
          const box = whole.current?.getBoundingClientRect();
          if (box && currentTarget.hasPointerCapture(pointerId)) moveTo((100 * (clientY - box.top)) / box.height);
        }}
      />
      {bottom}
    </div>
  );
}
