// A graph's deployed programs: the chosen one's plan, beside a box that runs it.

import { chosen, linkTo } from "./address.js";
import { graphPath } from "./api.js";
import { button, empty, html, named, redraw } from "./dom.js";
import * as format from "./format.js";
import { inspection } from "./inspection.js";
import { drawPlan } from "./plan.js";
import { runBox } from "./run.js";

export function programsView() {
  const tabs = html("nav", { class: "tabs", "aria-label": "Programs" });
  const holder = html("div");
  const again = button("Edited since: plan again", () => {
    again.hidden = true;
    plan.refresh();
  });
  let plan = null, run = null;

  function update(graph) {
    const wanted = chosen("program");
    const program = graph.programs.find(({ name }) => wanted === null || name === wanted);
    const tab = (name) =>
      html("a", { href: linkTo({ graph: graph.name, program: name }), "aria-current": name === program?.name && "true" }, named(name));
    redraw(tabs, [graph.programs.map(({ name }) => name), program?.name, chosen("after")], ([names]) => names.map(tab));
    redraw(holder, program ?? wanted, () => {
      plan = program && inspection("plan", () => [graphPath(graph, "programs", program.name, "plan"), []], drawPlan);
      run = program && runBox(graph, program);
      if (program) return draw(program, [again, plan.element], run.element);
      return wanted === null ? drawNone() : empty("There is no program ", named(wanted), ".");
    });
    plan?.update(graph);
    run?.update(graph);
    again.hidden = !plan?.isStale();
  }
  const heading = html("div", { class: "heading" }, html("h2", {}, "Programs"), tabs);
  return { element: html("section", { id: "programs", class: "card" }, heading, holder), update };
}

function draw(program, plan, run) {
  const { fields, ntype, dtype, shape, bytes } = program;
  const reads = fields.length ? fields.map((name, i) => [i > 0 && ", ", html("code", {}, named(name))]) : "no field";
  const gives = `, and gives ${dtype}${shape.length ? `[${shape.join(", ")}]` : ""} for each `;
  const subject = ntype === "_N" ? "node" : ["node in ", named(format.ntype(ntype))];
  return html(
    "div",
    { class: "halves" },
    html("div", { id: "plan" }, html("h3", {}, "Plan"), plan),
    html(
      "div",
      { id: "run" },
      html("h3", {}, "Run"),
      html("p", { class: "quiet" }, "Reads ", reads, ` and ${format.bytes(bytes)} of weights`, gives, subject, "."),
      run,
    ),
  );
}

const drawNone = () =>
  empty("Nothing is deployed on this graph. Deploy a model with ", html("code", {}, 'g.deploy("name", value)'), ".");
