// A graph's deployed programs: the chosen one's versions, a box that runs one of them, and the active one's plan.

import { chosen, linkTo } from "./address.js";
import { graphPath } from "./api.js";
import { button, empty, html, named, redraw, table } from "./dom.js";
import * as format from "./format.js";
import { inspection } from "./inspection.js";
import { drawPlan } from "./plan.js";
import { runBox } from "./run.js";

export function programsView() {
  const tabs = html("nav", { class: "tabs", "aria-label": "Programs" });
  const holder = html("div");
  let shown = null;

  function update(graph) {
    const [all, wanted] = [versionsIn(graph), chosen("program")];
    const names = [...new Set(all.map(({ name }) => name))];
    const current = names.find((name) => wanted === null || name === wanted);
    const tab = (name) =>
      html("a", { href: linkTo({ graph: graph.name, program: name }), "aria-current": name === current && "true" }, named(name));
    redraw(tabs, [names, current, chosen("after")], () => names.map(tab));
    redraw(holder, [current, current ?? wanted], () => {
      shown = current === undefined ? null : programView();
      return shown?.element ?? (wanted === null ? drawNone() : empty("There is no program ", named(wanted), "."));
    });
    shown?.update(graph, all.filter(({ name }) => name === current).sort((a, b) => b.program_version - a.program_version));
  }
  const heading = html("div", { class: "heading" }, html("h2", {}, "Programs"), tabs);
  return { element: html("section", { id: "programs", class: "card" }, heading, holder), update };
}

/** A graph that an early release stored has no numbers for its programs until it is loaded. */
const versionsIn = ({ programs, idle_programs: idle = [] }) =>
  [...programs.map((each) => ({ program_version: 1, ...each, isActive: true })), ...idle];

function programView() {
  const [list, running, why, planning] = ["versions", "run", "why", "plan"].map((id) => html("div", { id }));
  const again = button("Edited since: plan again", () => {
    again.hidden = true;
    plan.refresh();
  });
  let plan = null, run = null;

  function update(graph, versions) {
    const [wanted, active] = [chosen("version"), versions.find(({ isActive }) => isActive)];
    const program = wanted === null ? (active ?? versions[0]) : versions.find((each) => String(each.program_version) === wanted);
    redraw(list, [versions, program?.program_version, chosen("after")], () => drawVersions(graph, versions, program));
    // Versions that take the same kind of nodes share a box, so that what was typed for one can be run on another.
    redraw(running, program ? [program.ntype, program.pairs] : wanted, () => {
      run = program && runBox(graph, program);
      why.replaceChildren(run?.why ?? "");
      return [html("h3", {}, "Run"), run?.element ?? empty("There is no version ", named(wanted), ".")];
    });
    redraw(planning, active ?? null, () => {
      plan = active && inspection("plan", () => [graphPath(graph, "programs", active.name, "plan"), []], drawPlan);
      const title = html("h3", {}, "Plan", active && versions.length > 1 && ` of version ${active.program_version}`);
      return [title, plan ? [again, plan.element] : empty("Only an active version's plan is drawn, and this program has none.")];
    });
    plan?.update(graph);
    run?.update(graph, program);
    again.hidden = !plan?.isStale();
  }
  return { element: [html("div", { class: "halves" }, list, running), why, planning], update };
}

function drawVersions(graph, versions, current) {
  const row = (each) => {
    const { name, program_version: version, isActive, activated } = each;
    // The active one's link names no number, so that it goes on to whichever is activated next.
    const href = linkTo({ graph: graph.name, program: name, version: !isActive && version });
    return [
      html("a", { href, "aria-current": each === current && "true" }, `Version ${version}`),
      isActive ? html("span", { class: "good" }, "Active") : activated ? "Served before" : "Staged or rolled back",
      format.count(each.version),
      format.bytes(each.bytes),
    ];
  };
  return [html("h3", {}, "Versions"), table(["Choose to run", "State", ">Graph version", ">Weights"], versions.map(row))];
}

const drawNone = () =>
  empty("Nothing is deployed on this graph. Deploy a model with ", html("code", {}, 'g.deploy("name", value)'), ".");
