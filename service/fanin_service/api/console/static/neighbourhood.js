// Draws an attribution: the node on the left, a column for each hop, and arrows as wide as their contributions.

import { html, legend, named, svg, textWidth } from "./dom.js";
import * as format from "./format.js";

const [BOX, ROW, GAP, TOP, MARGIN] = [28, 36, 112, 26, 4];
const WIDEST = 280; // a longer label is cut short
const FONT = "600 12px"; // as in the style sheet
const [THICKEST, HEAD, SPREAD] = [5, 8, 72];
const UNKNOWN = Infinity; // the hop of a node that no listed edge places

export const endsOf = ({ etype, src, dst }) => [{ ntype: etype[0], node: src }, { ntype: etype[2], node: dst }];

export const nodeName = ({ ntype, node }, isTyped) =>
  [isTyped && html("span", { class: "quiet" }, named(format.ntype(ntype)), " "), named(String(node))];

const kindOf = (score) => (score === undefined ? "" : score === null ? "unbounded" : score > 0 ? "raises" : "lowers");

/** Gives each score's size as a share of the largest. */
function scaleOf(scored) {
  const largest = Math.max(...scored.map(({ score }) => Math.abs(score ?? 0)));
  return (score) => (score ? Math.abs(score) / largest : 0);
}

export function drawNeighbourhood(reply, most, isTyped) {
  const { target, nodes, edges } = largestOf(reply, most);
  const { columns, width, height } = layOut(nodes, isTyped);
  const [ofNode, ofEdge] = [scaleOf(nodes), scaleOf(edges)];
  const title = ({ hop, x, width }) =>
    hop > 0 && svg("text", { x: x + width / 2, y: 11 }, hop === UNKNOWN ? "Hop unknown" : format.plural(hop, "hop"));
  const viewBox = `${-MARGIN} 0 ${width + 2 * MARGIN} ${height}`;
  const label = "The node's neighbourhood. The tables that follow list its largest contributions.";
  const picture = svg(
    "svg",
    { class: "neighbourhood", width: width + 2 * MARGIN, height, viewBox, role: "img", "aria-label": label },
    columns.map(title),
    edges.map((edge) => drawEdge(edge, edges, ofEdge(edge.score))),
    nodes.map((node) => drawNode(node, node === target, ofNode(node.score), isTyped)),
  );
  picture.style.minWidth = `${0.75 * width}px`; // any smaller could not be read, so it scrolls instead
  const kinds = [["raises", "Raises it"], ["lowers", "Lowers it"]];
  if ([...nodes, ...edges].some(({ score }) => score === null)) kinds.push(["unbounded", "Not finite"]);
  return [html("div", { class: "canvas", tabindex: 0 }, picture), legend(kinds)];
}

/** The largest edges and nodes, with the listed edges that join them to the target, if there are any. */
function largestOf(reply, most) {
  const known = new Map();
  const find = ({ ntype, node }) => {
    const id = JSON.stringify([ntype, String(node)]);
    if (!known.has(id)) known.set(id, { ntype, node, hop: UNKNOWN });
    return known.get(id);
  };
  const target = Object.assign(find(reply), { hop: 0 });
  const scored = reply.nodes.map((each) => Object.assign(find(each), { score: each.score }));
  const listed = reply.edges.map((edge) => ({ ...edge, ends: endsOf(edge).map(find) }));
  // The sort is stable, so each node is reached by the largest of its nearest edges.
  for (const edge of listed.filter(({ hop }) => hop !== null).sort((a, b) => a.hop - b.hop)) {
    const [src, dst] = edge.ends;
    const [near, far] = src.hop < edge.hop && dst.hop >= edge.hop ? [src, dst] : [dst, src];
    near.hop = Math.min(near.hop, Math.max(1, edge.hop - 1));
    if (far.hop > edge.hop) Object.assign(far, { hop: edge.hop, via: edge, parent: near });
  }
  const edges = new Set(listed.slice(0, most));
  const nodes = new Set([target, ...[...edges].flatMap(({ ends }) => ends), ...scored.slice(0, most)]);
  for (const { via, parent } of nodes) if (via) edges.add(via), nodes.add(parent); // it also visits those that it adds
  return { target, nodes: [...nodes], edges: [...edges] };
}

/** Gives each node its `x`, `y` and `width`. Those with one parent stay together, so that few arrows cross. */
function layOut(nodes, isTyped) {
  const hops = [...new Set(nodes.map(({ hop }) => hop))].sort((a, b) => a - b);
  const columns = hops.map((hop) => ({ hop, members: nodes.filter((node) => node.hop === hop) }));
  const tall = Math.max(3, ...columns.map(({ members }) => members.length)) * ROW;
  const text = ({ ntype, node, score }) => `${isTyped ? `${ntype} ` : ""}${node}${score === undefined ? "" : ` ${format.signed(score)}`}`;
  let x = 0;
  for (const column of columns) {
    const width = Math.min(WIDEST, 20 + Math.max(...column.members.map((node) => textWidth(text(node), FONT))));
    column.members.sort((a, b) => (a.parent?.y ?? TOP + tall) - (b.parent?.y ?? TOP + tall));
    column.members.forEach((node, i, all) => Object.assign(node, { x, width, y: TOP + (tall * (i + 0.5)) / all.length }));
    x += Object.assign(column, { x, width }).width + GAP;
  }
  return { columns, width: x - GAP / 2, height: TOP + tall + MARGIN };
}

function drawNode(node, isTarget, share, isTyped) {
  const { x, y, width, score } = node;
  const box = { x, y: y - BOX / 2, width, height: BOX };
  const figure = score !== undefined && html("span", { class: "score" }, format.signed(score));
  const label = html("div", { title: node.node }, html("span", { class: "clipped" }, nodeName(node, isTyped)), figure);
  return svg(
    "g",
    { class: `node ${kindOf(score)}${isTarget ? " target" : ""}` },
    svg("rect", { ...box, rx: 6 }),
    svg("rect", { ...box, rx: 6, class: "tint", "fill-opacity": score ? 0.08 + 0.37 * share : 0 }),
    svg("foreignObject", box, label),
  );
}

/** Where an edge meets one of its ends, and which way is outwards. Those on one side of a box are spread along it. */
function portOf(edge, end, edges) {
  const [node, other] = [edge.ends[end], edge.ends[1 - end]];
  const isLeft = (from) => from.hop < node.hop;
  const meeting = edges
    .flatMap((each) => [0, 1].filter((i) => each.ends[i] === node).map((i) => ({ each, i, from: each.ends[1 - i] })))
    .filter(({ from }) => isLeft(from) === isLeft(other))
    .sort((a, b) => a.from.y - b.from.y);
  const y = node.y + BOX * laneOf(meeting.findIndex(({ each, i }) => each === edge && i === end), meeting);
  return isLeft(other) ? [node.x, y, -1] : [node.x + node.width, y, 1];
}

/** Between -1/2 and 1/2. */
const laneOf = (index, { length }) => (index + 0.5) / length - 0.5;

/** Edges between the same two nodes fan out. One within a column, as a loop is, bows to the right. */
function drawEdge(edge, edges, share) {
  const [src, dst] = edge.ends;
  const alike = edges.filter(({ ends }) => (ends[0] === src && ends[1] === dst) || (ends[0] === dst && ends[1] === src));
  const [lane, isWithin] = [laneOf(alike.indexOf(edge), alike), src.hop === dst.hop];
  const [[x1, y1, out], [tip, y2, back]] = [0, 1].map((end) => portOf(edge, end, edges));
  const x2 = tip + back * HEAD;
  const reach = GAP * (isWithin ? 0.3 + lane / 4 : 0.45);
  const bow = isWithin ? 0 : lane * Math.min(SPREAD, 12 * (alike.length - 1));
  const d = `M${x1} ${y1}C${x1 + out * reach} ${y1 + bow} ${x2 + back * reach} ${y2 + bow} ${x2} ${y2}`;
  const thickness = 1 + (THICKEST - 1) * share, wing = 2 + thickness / 2;
  return svg(
    "g",
    { class: `edge ${kindOf(edge.score)}` },
    svg("title", {}, `${edge.src} → ${edge.dst}: ${format.signed(edge.score)}`),
    svg("path", { d, "stroke-width": thickness }),
    svg("polygon", { points: `${tip},${y2} ${x2},${y2 - wing} ${x2},${y2 + wing}` }),
  );
}
