// Why a node that was run has its answer: its neighbourhood, above the largest contributions as numbers.

import { graphPath, latestOnly } from "./api.js";
import { empty, failure, fill, html, named, table } from "./dom.js";
import * as format from "./format.js";
import { drawNeighbourhood, endsOf, nodeName } from "./neighbourhood.js";

const LISTED = 1000; // far more than are drawn, so that the edges that lead to the largest are known
const SHOWN = [10, 20, 50];

/** `run` is the body of the run, whose version, time and sample are the ones explained. */
export function whyView(graph, program, { nodes, ...run }, outputs) {
  const choice = (options, onchange) => html("select", { onchange }, options.map((each) => html("option", {}, String(each))));
  const field = (label, control, isShown = true) => html("label", { hidden: !isShown }, label, control);
  const node = choice(nodes, ask);
  const output = choice(outputs.map(({ name }) => name), chooseOutput);
  const column = html("input", { type: "number", min: 0, placeholder: "largest", onchange: ask });
  const columnField = field("Column", column);
  const shown = choice(SHOWN, show);
  const result = html("div");
  const send = latestOnly();
  let reply = null;

  function chooseOutput() {
    const { width } = outputs[output.selectedIndex];
    [column.value, column.max, columnField.hidden] = ["", width - 1, width === 1];
    ask();
  }

  function ask() {
    const body = { ...run, node: nodes[node.selectedIndex], output: outputs[output.selectedIndex].name, limit: LISTED };
    if (column.value) body.column = column.valueAsNumber;
    // The last picture stays meanwhile, or the page would shrink and scroll.
    if (!reply) fill(result, empty("Loading…"));
    result.ariaBusy = "true";
    const settle = (answer, problem) => {
      [reply, result.ariaBusy] = [answer, null];
      if (problem) fill(result, failure(problem));
      show();
    };
    send(graphPath(graph, "programs", program, "attribute"), { query: [["id", graph.id]], body }, settle, (problem) => settle(null, problem));
  }

  function show() {
    if (reply) fill(result, draw(reply, SHOWN[shown.selectedIndex], graph));
  }
  chooseOutput();
  const fields = [field("Explain", node), field("Output", output, outputs[0].name !== undefined), columnField, field("Show", shown)];
  return html("section", {}, html("div", { class: "heading" }, html("h3", {}, "Why this score"), fields), result);
}

function draw(reply, most, graph) {
  const { out, column, edges, nodes, receptive_field: field } = reply;
  const [row, isTyped] = [out.data.flat(Infinity), graph.node_types.length > 1];
  const value = html("strong", {}, format.exact(row[column], out.dtype));
  const sizes = `${format.plural(field.num_nodes, "node")} and ${format.plural(field.num_edges, "edge")}`;
  const where = `${row.length > 1 ? ` in column ${column}` : ""}, from a receptive field of ${sizes}`;
  const figure = html("p", { class: "figure", role: "status" }, value, where);
  if (!edges.length && !nodes.length) return [figure, empty("No edge and no node's features contribute to this number.")];

  const relation = (cell) => (graph.relations.length > 1 ? [cell] : []);
  const edgeRow = (edge) =>
    [format.signed(edge.score), ...endsOf(edge).map((end) => nodeName(end, isTyped)), ...relation(named(edge.etype[1])), edge.id, edge.hop ?? "?"];
  const nodeRow = (node) => [format.signed(node.score), nodeName(node, isTyped)];
  const tables = [
    edges.length > 0 && table([">Contribution", "Edge from", "To", ...relation("Relation"), ">Id", ">Hop"], edges.slice(0, most).map(edgeRow)),
    nodes.length > 0 && table([">Contribution", "Features of"], nodes.slice(0, most).map(nodeRow)),
  ];
  return [figure, drawNeighbourhood(reply, most, isTyped), html("div", { class: "contributions" }, tables)];
}
