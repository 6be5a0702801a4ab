import { Background, Controls, ReactFlow, useReactFlow, type Edge, type NodeChange } from "@xyflow/react";
import { useEffect, useEffectEvent, useRef, useState, type DragEvent, type KeyboardEvent } from "react";
import { Empty } from "../controls/states";
import { canConnect, change, connect, remove, STEP_SIZE } from "../flow/flow";
import type { Flow, Position, Settings, Step } from "../flow/flow";
import type { Plan, Plans } from "../flow/plan";
import { portsOf, summaryOf, titleOf, type Library } from "../flow/steps";
import { focusInspector } from "./Inspector";
import { DRAGGED } from "./Palette";
import { StepNode, type StepNodeType } from "./StepNode";

const NODE_TYPES = { step: StepNode };
const FIT = { maxZoom: 1, padding: "32px" } as const;

interface Props {
  flow: Flow;
  library: Library;
  plans?: Plans;
  selectedId?: string;
  isShown: boolean;
  /** Goes up whenever another flow is opened. */
  openings: number;
  onSelect: (id: string | null) => void;
  onAdd: (settings: Settings, at: Position) => void;
  onEdit: (how: (flow: Flow) => Flow, gesture?: string) => void;
  onPause: () => void;
}

function noteOf({ settings }: Step, library: Library, plan?: Plan): string {
  if (!plan) return "Checking…";
  if (plan.state === "ready") return summaryOf(settings, library, plan.columns.length);
  return plan.state === "failed" ? plan.error.message : plan.message;
}

export function Board(props: Props) {
  const { flow, library, plans, selectedId, isShown, openings, onSelect, onAdd, onEdit, onPause } = props;
  const view = useReactFlow();
  const board = useRef<HTMLElement>(null);
  const [selectedEdge, selectEdge] = useState<string>();

  const nodes = flow.map((step): StepNodeType => {
    const { id, position, settings } = step;
    const plan = plans?.get(id);
    const title = titleOf(settings, library);
    const note = noteOf(step, library, plan);
    const data = { icon: settings.kind, title, note, state: plan?.state ?? "", ports: portsOf(settings, library) };
    const selected = id === selectedId;
    return {
      id,
      type: "step",
      position,
      data,
      selected,
      ...STEP_SIZE,
      measured: STEP_SIZE,
      ariaLabel: `${title}: ${note}`,
    };
  });
  const edges = flow.flatMap(({ id: target, inputs }) =>
    inputs.flatMap((source, port): Edge[] => {
      const id = `${target}:${port}`;
      if (source === null) return [];
      const ariaLabel = [source, target].map((end) => nodes.find((node) => node.id === end)?.data.title).join(" to ");
      return [{ id, source, target, targetHandle: String(port), selected: id === selectedEdge, ariaLabel }];
    }),
  );

  // Fit the flow into view if the selected step is out of sight, or any step when none is selected.
  const revealAll = useEffectEvent(() => {
    const box = board.current?.getBoundingClientRect();
    const isInSight = ({ position: { x, y } }: Step) => {
      const from = view.flowToScreenPosition({ x, y });
      const to = view.flowToScreenPosition({ x: x + STEP_SIZE.width, y: y + STEP_SIZE.height });
      return box && from.x >= box.left && from.y >= box.top && to.x <= box.right && to.y <= box.bottom;
    };
    const wanted = flow.filter(({ id }) => selectedId === undefined || id === selectedId);
    if (isShown && !wanted.every(isInSight)) void view.fitView(FIT);
  });
  useEffect(() => revealAll(), [flow.length, openings, isShown]);

  const onNodesChange = (changes: Iterable<NodeChange>) => {
    const all = [...changes];
    for (const each of all) {
      if (each.type !== "position" || !each.position) continue;
      const { id, position } = each;
      onEdit((old) => change(old, id, { position }), `move ${id}`);
    }
    const selections = all.filter((each) => each.type === "select");
    if (selections.length > 0) onSelect(selections.find((each) => each.selected)?.id ?? null);
  };

  const onKeyDown = ({ key, target }: KeyboardEvent) => {
    const focused = (target as Element).closest(".react-flow__node, .react-flow__edge")?.getAttribute("data-id");
    if (key === "Enter" && focused === selectedId) focusInspector();
    if (key !== "Delete" && key !== "Backspace") return;
    // Delete what has the focus, or else what is selected.
    const id = focused ?? selectedEdge ?? selectedId;
    const edge = edges.find((each) => each.id === id);
    if (edge) onEdit((old) => connect(old, null, edge.target, Number(edge.targetHandle)));
    else if (id) onEdit((old) => remove(old, id));
    selectEdge(undefined);
    board.current?.focus();
  };

  const onDrop = (event: DragEvent) => {
    event.preventDefault();
    const dragged = event.dataTransfer.getData(DRAGGED);
    const { x, y } = view.screenToFlowPosition({ x: event.clientX, y: event.clientY });
    if (dragged) onAdd(JSON.parse(dragged) as Settings, { x: x - STEP_SIZE.width / 2, y: y - STEP_SIZE.height / 2 });
  };

  return (
    <section
      ref={board}
      className="board"
      aria-label="Canvas"
      tabIndex={-1}
      onKeyDown={onKeyDown}
      onDragOver={(event) => event.preventDefault()}
      onDrop={onDrop}
    >
      <ReactFlow
        nodes={nodes}
        edges={edges}
        nodeTypes={NODE_TYPES}
        onNodesChange={onNodesChange}
        onEdgesChange={(changes) => {
          const selections = [...changes].filter((each) => each.type === "select");
          if (selections.length > 0) selectEdge(selections.find((each) => each.selected)?.id);
        }}
        onNodeDragStop={onPause}
        onNodeDoubleClick={focusInspector}
        onConnect={({ source, target, targetHandle }) =>
          onEdit((old) => connect(old, source, target, Number(targetHandle)))
        }
        isValidConnection={({ source, target }) => canConnect(flow, source, target)}
        connectionRadius={36}
        deleteKeyCode={null}
        selectionKeyCode={null}
        multiSelectionKeyCode={null}
        panActivationKeyCode={null}
        zoomOnDoubleClick={false}
        minZoom={0.3}
        maxZoom={1.5}
      >
        <Background gap={18} />
        <Controls showInteractive={false} fitViewOptions={FIT} orientation="horizontal" />
      </ReactFlow>
      {flow.length === 0 && (
        <Empty title="Start with a table">Drag one in from the left, then add an operator and connect the two.</Empty>
      )}
    </section>
  );
}
