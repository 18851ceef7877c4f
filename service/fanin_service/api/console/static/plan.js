// Draws a plan: a box for each step, and an arrow for each tensor that is stored between steps.

import { empty, html, legend, svg, textWidth } from "./dom.js";
import * as format from "./format.js";
import { layOut } from "./layout.js";

const MOST_BOXES = 400;
const [LINE, PADDING, LABEL, MARGIN] = [15, 5, 16, 4];
const LONGEST_LINE = 44; // characters
const FONTS = { title: "600 12px", detail: "11px" }; // as in the style sheet

export function drawPlan({ steps, tensors, outputs, notes }) {
  // Weights, and what is made of weights alone, are named in the step that reads them: drawn, they would bury the rest.
  const isDrawn = (number) => !tensors[number].is_parameter;
  const drawn = steps.filter((step) => step.writes.some(isDrawn));
  if (drawn.length > MOST_BOXES) return empty(`This plan has ${format.count(drawn.length)} steps, too many to draw.`);

  const kernels = steps.filter((step) => step.kind === "kernel");
  const boxes = drawn.map((step) => {
    const weights = step.reads.filter((number) => !isDrawn(number)).map((number) => tensors[number]);
    const writes = step.writes.map((number) => ({ number, ...tensors[number] }));
    return sized(step.kind, linesOf(step, kernels.indexOf(step) + 1, weights), step.reads.filter(isDrawn), writes);
  });
  boxes.push(sized("input", [["title", "result"]], outputs, []));
  const ports = new Map(boxes.flatMap((from) => from.ports.map(({ number, offset }) => [number, { from, offset }])));
  const links = boxes.flatMap((to) => to.reads.map((number) => ({ ...ports.get(number), to })));
  const size = layOut(boxes, links);

  const [width, height] = [size.width + 2 * MARGIN, size.height + 2 * MARGIN];
  const viewBox = `${-MARGIN} ${-MARGIN} ${width} ${height}`;
  const head = { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" };
  const picture = svg(
    "svg",
    { class: "plan", width, height, viewBox, role: "img", "aria-label": "The plan's steps, from inputs to result" },
    svg("marker", head, svg("path", { d: "M0 0L8 4L0 8z" })),
    links.map((link) => drawLink(link, links)),
    boxes.map(drawBox),
  );
  return [
    legend([["kernel", format.plural(kernels.length, "fused kernel")], ["op", "Single operations"], ["input", "Data"]]),
    html("div", { class: "canvas", tabindex: 0 }, picture),
    html("p", { class: "quiet" }, ["Sizes are those of a run for every node.", ...notes.map(sentence)].join(" ")),
  ];
}

const sentence = (note) => `${note[0].toUpperCase()}${note.slice(1)}.`;

function linesOf(step, kernelNumber, weights) {
  const shapes = weights.map(({ shape }) => format.shape(shape)).join(", ");
  const details = shapes ? wrapped(`with weights of ${shapes}`).map((text) => ["detail", text]) : [];
  if (step.kind === "input") return wrapped(step.label).map((text) => ["title", text]);
  if (step.kind === "op") return [["title", step.op], ...details];
  const relation = step.etype && step.etype[1] !== "_E" ? `of ${step.etype[1]}` : "";
  return [
    ...wrapped(`Kernel ${kernelNumber}: ${step.ops.join(", ")}`).map((text) => ["title", text]),
    ...wrapped(`${step.schedule} ${relation}`, LONGEST_LINE + 6).map((text) => ["detail", text]),
    ["detail", `moves about ${format.bytes(step.moved_bytes)}`],
    ...details,
  ];
}

const wrapped = (text, longest = LONGEST_LINE) =>
  text.match(new RegExp(`\\S.{0,${longest - 1}}(?=\\s|$)|\\S{1,${longest}}`, "gu"))?.map((line) => line.trim()) ?? [""];

const widthOf = ([kind, text]) => textWidth(text, FONTS[kind]) + 4 * PADDING;

/** A step's box, with a row of labels under it for the tensors that it writes. */
function sized(kind, lines, reads, writes) {
  const ports = writes.map(({ number, shape, dtype, bytes }) => {
    const label = `${format.shape(shape)} ${dtype}`;
    return { number, label, bytes, width: widthOf(["detail", label]) - PADDING };
  });
  const row = ports.reduce((total, port) => total + port.width, 0);
  let x = -row / 2;
  for (const port of ports) port.offset = (x += port.width) - port.width / 2;
  const frame = { width: Math.max(...lines.map(widthOf), ports.length > 1 ? row : 0), height: lines.length * LINE + 2 * PADDING };
  const height = frame.height + (ports.length ? LABEL : 0);
  return { kind, lines, reads, ports, frame, width: Math.max(frame.width, row), height };
}

function drawBox({ kind, lines, ports, frame, x, y }) {
  return svg(
    "g",
    { class: `step ${kind}`, transform: `translate(${x} ${y})` },
    svg("rect", { x: -frame.width / 2, ...frame, rx: kind === "input" ? 12 : 5 }),
    lines.map(([style, text], i) => svg("text", { class: style, y: PADDING + (i + 0.76) * LINE }, text)),
    ports.map(({ label, bytes, offset }) =>
      svg("text", { class: "detail tensor", x: offset, y: frame.height + LABEL - 4 }, label, svg("title", {}, format.bytes(bytes))),
    ),
  );
}

const lastX = ({ from, offset, lanes }) => lanes.at(-1)?.x ?? from.x + offset;

/** It bends only between layers, so it never crosses a box. */
function drawLink(link, links) {
  const { from, offset, to, lanes } = link;
  const arriving = links.filter((other) => other.to === to).sort((a, b) => lastX(a) - lastX(b));
  const end = to.x + to.frame.width * ((arriving.indexOf(link) + 1) / (arriving.length + 1) - 0.5);
  let [x, y] = [from.x + offset, from.bottom];
  let d = `M${x} ${from.y + from.height}V${y}`;
  for (const next of [...lanes, { x: end, y: to.y - 5, bottom: to.y }]) {
    const middle = (y + next.y) / 2;
    d += `C${x} ${middle} ${next.x} ${middle} ${next.x} ${next.y}V${next.bottom}`;
    [x, y] = [next.x, next.bottom];
  }
  return svg("path", { class: "link", d, "marker-end": "url(#arrow)" });
}
