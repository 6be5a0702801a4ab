import * as Plot from "@observablehq/plot";
import { useEffect, useRef } from "react";

/** A plot that fills its box. */
export function Chart({ label, options }: { label: string; options: Plot.PlotOptions }) {
  const box = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const element = box.current;
    if (!element) return;
    const observer = new ResizeObserver(() => {
      const { clientWidth: width, clientHeight: height } = element;
      const frame = { marginLeft: 48, marginBottom: 36, marginTop: 24, marginRight: 12, style: "font: inherit" };
      if (width > 0) element.replaceChildren(Plot.plot({ ...frame, ...options, width, height }));
    });
    observer.observe(element);
    return () => observer.disconnect();
  }, [options]);
  return <div ref={box} className="chart" role="img" aria-label={label} />;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 5 });

/** The tick format for an axis over `values`. It is compact only from 10,000 up, so that years stay readable. */
export const ticksFor = (values: number[]) => (tick: number) =>
  values.some((value) => Math.abs(value) >= 10_000) ? compact.format(tick) : String(tick);
