// The box that runs a version of a deployed program for some nodes.

import { graphPath, latestOnly } from "./api.js";
import { empty, failure, fill, html, named, redraw } from "./dom.js";
import * as format from "./format.js";
import { drawRanking, drawRows, outputsIn } from "./results.js";
import { integersIn, keysIn, quoted, timeIn } from "./typed.js";
import { whyView } from "./why.js";

const MOST_NODES = 100;
const MOST_RANKS = 100;

/** `why` is apart from `element`, since it needs the card's whole width. */
export function runBox(graph, program) {
  const form = questionForm(graph, program, run);
  const about = html("p", { class: "quiet" });
  const result = html("div", { id: "result", "aria-live": "polite" });
  const stale = html("p", { class: "notice", hidden: true });
  const why = html("div");
  const send = latestOnly();
  let answered = null, passingProblem = null;

  function update(latest, version) {
    [graph, program] = [latest, version];
    form.update(graph, program);
    redraw(about, program, describe);
    markIfStale();
    if (passingProblem) fill(result, empty(`The last run failed: ${passingProblem.message} The service is answering now.`));
    passingProblem = null;
  }

  function markIfStale() {
    const isOfAnother = answered && answered.program_version !== program.program_version;
    const text = isOfAnother ? `This is the answer of version ${answered.program_version}.` : "The graph has changed since this was run.";
    redraw(stale, text, () => text);
    stale.hidden = !isOfAnother && !(answered?.graph_version < graph.version);
  }

  function run(event) {
    event.preventDefault();
    [answered, passingProblem, stale.hidden] = [null, null, true];
    fill(why);
    let body;
    try {
      body = { ...form.question(), version: program.program_version };
    } catch (error) {
      return fill(result, failure(error));
    }
    const [began, asked] = [performance.now(), program];
    fill(result, empty("Running…"));
    send(
      graphPath(graph, "programs", program.name, "run"),
      { query: [["id", graph.id]], body },
      (reply) => show(asked, body, reply, (performance.now() - began) / 1000),
      (problem) => {
        passingProblem = problem.isPassing ? problem : null;
        fill(result, failure(problem));
      },
    );
  }

  function show(asked, body, reply, seconds) {
    answered = reply;
    markIfStale();
    const outputs = asked.pairs ? [] : outputsIn(reply, asked);
    const versions = `Version ${reply.program_version}, on graph version ${format.count(reply.graph_version)}`;
    fill(
      result,
      asked.pairs ? drawRanking(body.nodes, reply) : outputs.map((output) => drawRows(body.nodes, output)),
      html("p", { class: "quiet" }, `${versions}, in ${format.duration(seconds)}`),
    );
    const explicable = outputs.filter(({ dtype, width }) => dtype.includes("float") && width);
    fill(why, explicable.length > 0 && !graph.parts && whyView(graph, asked.name, body, explicable));
  }
  return { element: [about, form.element, stale, result], why, update };
}

function describe({ program_version: version, fields, bytes, ntype, dtype, shape, names, pairs }) {
  const listed = (words) => words.map((word, i) => [i > 0 && ", ", html("code", {}, named(word))]);
  const within = (type) => type !== "_N" && [" in ", named(format.ntype(type))];
  const row = names ? listed(names) : `${dtype}${shape.length ? `[${shape.join(", ")}]` : ""}`;
  const does = pairs ? ["ranks the nodes", within(pairs[1])] : ["gives ", row];
  const reads = [fields.length ? listed(fields) : "no field", ` and ${format.bytes(bytes)} of weights`];
  return [`Version ${version} reads `, reads, ", and ", does, " for each node", within(ntype), "."];
}

function questionForm({ node_types, relations }, { ntype, pairs }, onsubmit) {
  const isKeyed = (type) => node_types.find((each) => each.ntype === type).keyed;
  const nodesIn = ({ value }, type, label) => (isKeyed(type) ? keysIn(value) : integersIn(value, label));
  const input = (more) => html("input", { autocomplete: "off", spellcheck: "false", ...more });
  const field = (label, control, kind) => html("label", { class: kind }, label, control);
  const [nodes, fanout, asOf, span, among] = [input({ required: true }), input(), input(), input(), input({ placeholder: "all" })];
  const topK = input({ type: "number", min: 1, max: MOST_RANKS, value: 10, required: true });
  const joining = relations.map(({ etype }) => etype)
    .filter(([src, , dst]) => pairs && ((src === ntype && dst === pairs[1]) || (dst === ntype && src === pairs[1])));
  const exclude = html("select", {}, html("option", {}, "nothing"), joining.map((etype) => html("option", {}, format.etype(etype))));
  const times = html("div", { class: "fields" }, field("As of", asOf, "wide"), field("Window", span));
  const element = html(
    "form",
    { onsubmit },
    html("div", { class: "fields" }, field(isKeyed(ntype) ? "Node keys" : "Nodes", nodes, "wide"), field("Fanout", fanout)),
    times,
    pairs && html("div", { class: "fields" }, field("Top k", topK), field("Among", among), field("Exclude", exclude)),
    html("button", { class: "primary" }, "Run"),
  );

  function update(graph, { defaults = {} }) {
    nodes.placeholder = isKeyed(ntype) ? quoted(new Map(graph.first_keys).get(ntype) ?? "") : "0, 1";
    fanout.placeholder = defaults.fanout === undefined ? "all edges" : JSON.stringify(defaults.fanout).replace(/^\[|\]$/g, "");
    times.hidden = !graph.time;
    const hasDates = graph.fields.some(({ name, unit }) => name === graph.time && unit);
    asOf.placeholder = hasDates ? "YYYY-MM-DD hh:mm, in UTC" : "a number";
    span.placeholder = defaults.window ?? "no limit";
  }

  function question() {
    const [body, counts] = [{ nodes: nodesIn(nodes, ntype, "Nodes") }, integersIn(fanout.value, "Fanout")];
    if (!body.nodes.length || body.nodes.length > MOST_NODES) {
      throw new Error(`There are ${format.count(body.nodes.length)} nodes; the console runs 1 to ${MOST_NODES} at a time.`);
    }
    body.fanout = counts.length > 1 ? counts : counts[0];
    if (!times.hidden) Object.assign(body, { as_of: timeIn(asOf.value, "As of"), window: timeIn(span.value, "Window") });
    if (!pairs) return body;
    const candidates = nodesIn(among, pairs[1], "Among");
    if (candidates.length) body.among = candidates;
    return { ...body, top_k: topK.valueAsNumber, exclude: joining[exclude.selectedIndex - 1]?.join(":") };
  }
  return { element, update, question };
}
