// The list of graphs, and the one that is chosen.

import { chosen, linkTo } from "./address.js";
import { degreesView } from "./degrees.js";
import { empty, html, named, redraw, table } from "./dom.js";
import * as format from "./format.js";
import { programsView } from "./programs.js";

export function graphsView() {
  const list = html("nav", { id: "graphs", class: "card", "aria-label": "Graphs" });
  const holder = html("div", { id: "graph" });
  let shown = null;

  function update({ graphs, page, graph, service }) {
    const { damaged, graphs: total, unnamed_graphs: unnamed } = service;
    redraw(list, { graphs, page, total, damaged, unnamed, current: graph?.name }, drawList);
    const absent = graph ? null : { name: total ? chosen("graph") : null };
    if (!graph) shown = null;
    else if (shown?.id !== graph.id) shown = graphView(graph.id);
    redraw(holder, absent ?? graph.id, () => shown?.element ?? drawAbsent(absent.name));
    shown?.update(graph);
  }
  return { element: html("div", { class: "graphs" }, list, holder), update };
}

function drawList({ graphs, page, total, damaged, unnamed, current }) {
  const item = (graph) =>
    html(
      "a",
      { href: linkTo({ graph: graph.name }), "aria-current": graph.name === current && "true" },
      named(graph.name),
      (format.isOffDevice(graph) || graph.device === "workers") && html("span", { class: "tag" }, graph.device),
      html("small", {}, `${format.compact(graph.num_nodes)} nodes · ${format.compact(graph.num_edges)} edges`),
    );
  return [
    html("h2", {}, "Graphs"),
    graphs.length ? html("div", { class: "items" }, graphs.map(item)) : html("p", { class: "quiet" }, total ? "No more." : "None yet."),
    graphs.length < total && drawPages(page, graphs.length, total, current),
    unnamed > 0 && html("p", { class: "quiet" }, `${format.plural(unnamed, "unnamed graph")}, not listed`),
    damaged.map(({ name, problem }) => html("p", { class: "error" }, named(name ?? "A graph"), " is damaged: ", problem)),
  ];
}

function drawPages({ start, previous, next }, shown, total, graph) {
  const link = (label, after) => after !== null && [" · ", html("a", { href: linkTo({ after, graph }) }, label)];
  const range = `${format.count(start + 1)} to ${format.count(start + shown)} of ${format.count(total)}`;
  return html("p", { class: "quiet" }, range, link("Previous", previous), link("Next", next));
}

function drawAbsent(name) {
  const command = `fanin load NAME FILE --url ${new URL(".", location).href.replace(/\/$/, "")}`;
  const hint = ["No graphs yet. Load one with ", html("code", {}, command), ", and it will appear here."];
  return html("section", { class: "card" }, empty(name === null ? hint : ["There is no graph ", named(name), "."]));
}

function graphView(id) {
  const summary = html("div", { id: "summary" });
  const contents = html("div", { id: "contents" });
  const [degrees, programs] = [degreesView(), programsView()];
  const card = html("section", { class: "card" }, summary, html("div", { class: "halves" }, contents, degrees.element));

  function update(graph) {
    redraw(summary, graph, drawSummary);
    const { fields, node_types, relations } = graph;
    redraw(contents, { fields, node_types, relations }, drawContents);
    degrees.update(graph);
    programs.update(graph);
  }
  return { id, element: [card, programs.element], update };
}

function drawSummary(graph) {
  const tags = [
    graph.parts ? `${format.plural(graph.parts, "part")}, ${format.place(graph)}` : format.place(graph),
    graph.keyed && "keyed",
    graph.batch_size && `batch of ${format.count(graph.batch_size)}`,
  ];
  const figures = {
    Nodes: format.count(graph.num_nodes),
    Edges: format.count(graph.num_edges),
    Size: format.bytes(graph.bytes),
    Version: format.count(graph.version),
  };
  const figure = ([label, value]) => html("div", {}, html("dt", {}, label), html("dd", {}, value));
  return [
    html("h2", { class: "title" }, named(graph.name), tags.filter(Boolean).map((x) => html("span", { class: "tag" }, x))),
    html("dl", {}, Object.entries(figures).map(figure)),
  ];
}

function drawContents({ fields, node_types, relations }) {
  const field = ({ name, ntype, etype, dtype, shape }) =>
    [named(name), named(etype ? format.etype(etype) : format.ntype(ntype)), dtype, format.shape(shape)];
  const nodeType = ({ ntype, keyed, num_nodes }) =>
    [named(format.ntype(ntype)), keyed ? "key" : "position", format.count(num_nodes)];
  const relation = ({ etype, num_edges }) => [named(format.etype(etype)), format.count(num_edges)];
  const isPlain = node_types.length === 1 && node_types[0].ntype === "_N" && relations.every((r) => r.etype[1] === "_E");
  return [
    html("h3", {}, "Fields"),
    fields.length ? table(["Name", "On", "Type", ">Shape"], fields.map(field)) : empty("This graph has no fields."),
    !isPlain && [
      html("h3", {}, "Types"),
      table(["Node type", "Named by", ">Nodes"], node_types.map(nodeType)),
      table(["Relation", ">Edges"], relations.map(relation)),
    ],
  ];
}
