import { Handle, Position, type Node, type NodeProps } from "@xyflow/react";
import { Icon, type IconName } from "../controls/Icon";

export type StepNodeType = Node<
  { icon: IconName; title: string; note: string; state: string; ports: string[] },
  "step"
>;

export function StepNode({ data: { icon, title, note, state, ports } }: NodeProps<StepNodeType>) {
  return (
    <div className="step" data-state={state}>
      {ports.map((port, index) => (
        <Handle
          key={port}
          id={String(index)}
          type="target"
          position={Position.Left}
          title={port}
          style={{ top: `${(100 * (2 * index + 1)) / (2 * ports.length)}%` }}
        />
      ))}
      <Icon name={icon} />
      <div>
        <strong title={title}>{title}</strong>
        <small title={note}>{note}</small>
      </div>
      <Handle type="source" position={Position.Right} title="Output" />
    </div>
  );
}
