// The box that runs a deployed program for some nodes.

import { graphPath, latestOnly } from "./api.js";
import { empty, failure, fill, html, named, table } from "./dom.js";
import * as format from "./format.js";

const MOST_NODES = 100;
const MOST_COLUMNS = 64;

export function runBox(graph, program) {
  const { keyed } = graph.node_types.find(({ ntype }) => ntype === program.ntype);
  const text = { autocomplete: "off", spellcheck: "false" };
  const nodes = html("input", { ...text, required: true });
  const fanout = html("input", { ...text, placeholder: "all edges" });
  const result = html("div", { id: "result", "aria-live": "polite" });
  const stale = html("p", { class: "notice", hidden: true }, "The graph has changed since this was run.");
  const send = latestOnly();
  let ranOn = null, passingProblem = null;

  function update(latest) {
    graph = latest;
    const key = new Map(graph.first_keys).get(program.ntype);
    nodes.placeholder = keyed ? (key?.replace(/.*[,"].*|^\s.*|.*\s$/, (all) => `"${all.replaceAll('"', '""')}"`) ?? "") : "0, 1";
    stale.hidden = ranOn === null || ranOn === graph.version;
    if (passingProblem) fill(result, empty(`The last run failed: ${passingProblem.message} The service is answering now.`));
    passingProblem = null;
  }

  function run(event) {
    event.preventDefault();
    [ranOn, passingProblem, stale.hidden] = [null, null, true];
    let body;
    try {
      body = question(keyed ? keysIn(nodes.value) : integersIn(nodes.value, "Nodes"), integersIn(fanout.value, "Fanout"));
    } catch (error) {
      return fill(result, failure(error));
    }
    const began = performance.now();
    ranOn = graph.version;
    fill(result, empty("Running…"));
    send(
      graphPath(graph, "programs", program.name, "run"),
      { query: [["id", graph.id]], body },
      ({ out }) => fill(result, drawRows(body.nodes, out, (performance.now() - began) / 1000)),
      (problem) => {
        passingProblem = problem.isPassing ? problem : null;
        fill(result, failure(problem));
      },
    );
  }
  const fields = [html("label", { class: "wide" }, keyed ? "Node keys" : "Nodes", nodes), html("label", {}, "Fanout", fanout)];
  const form = html("form", { onsubmit: run }, fields, html("button", { class: "primary" }, "Run"));
  return { element: [form, stale, result], update };
}

function question(nodes, fanout) {
  if (!nodes.length || nodes.length > MOST_NODES) {
    throw new Error(`There are ${format.count(nodes.length)} nodes; the console runs 1 to ${MOST_NODES} at a time.`);
  }
  return { nodes, fanout: fanout.length > 1 ? fanout : fanout[0] };
}

function integersIn(text, label) {
  return text.split(/[\s,]+/).filter(Boolean).map((word) => {
    if (/^-?\d{1,15}$/.test(word)) return Number(word);
    throw new Error(`${label}: "${word}" is not an integer of at most 15 digits; separate integers with commas.`);
  });
}

/** Always strings: the service reads digits as an integer key, where JavaScript would round a long one. */
function keysIn(text) {
  const words = (text.match(/\s*"(?:[^"]|"")*"\s*(?=,|$)|[^,]+/g) ?? []).map((word) => word.trim()).filter(Boolean);
  return words.map((word) => (/^".*"$/.test(word) ? word.slice(1, -1).replaceAll('""', '"') : word));
}

/** The fewest digits that still mean this float32. */
function shortest(x) {
  const spellings = Array.from({ length: 9 }, (_, digits) => Number(x.toPrecision(digits + 1)));
  return spellings.find((each) => Math.fround(each) === x) ?? x;
}

function drawRows(nodes, { dtype, shape, data }, seconds) {
  const width = shape.slice(1).reduce((a, b) => a * b, 1);
  const columns = Array.from({ length: Math.min(width, MOST_COLUMNS) }, (_, i) => `>${shape.length > 1 ? i : "Value"}`);
  const cell = (x) => String(typeof x === "number" && dtype !== "float64" && dtype.includes("float") ? shortest(x) : x);
  const row = (values, i) => [named(String(nodes[i])), ...[values].flat(Infinity).slice(0, MOST_COLUMNS).map(cell)];
  const cut = width > MOST_COLUMNS ? `; the first ${MOST_COLUMNS} numbers of each row are shown` : "";
  return [
    table(["Node", ...columns], data.map(row)),
    html("p", { class: "quiet" }, `${format.shape(shape)} ${dtype} in ${format.duration(seconds)}${cut}`),
  ];
}
