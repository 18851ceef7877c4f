// The primary that this service follows, and the replicas that follow it. A lone service has no such panel.

import { failure, html, named, redraw, table } from "./dom.js";
import { count, elapsed, plural } from "./format.js";

const SILENT_SECONDS = 5; // a replica that is well asks every second

export function replicasView() {
  const [primary, replicas] = [html("div", { id: "following" }), html("div", { id: "replicas" })];
  const problem = html("div"); // apart from the lag, or each poll would announce it again
  const following = html("div", {}, primary, problem);
  const element = html("section", { id: "replication", class: "card" }, following, replicas);

  function update({ service }) {
    following.hidden = !service.following;
    replicas.hidden = !service.replicas.length;
    element.hidden = following.hidden && replicas.hidden;
    redraw(primary, service.following, (state) => state && drawFollowing(state));
    redraw(problem, service.following?.problem ?? null, (text) => text && failure({ message: `Not following: ${text}` }));
    redraw(replicas, service.replicas.map(inBrief), drawReplicas);
  }
  return { element, update };
}

function drawFollowing({ primary, lag_seconds: lag, copies, records }) {
  const figure = lag === null ? "Not caught up yet" : lag ? `Up to ${elapsed(lag)} behind` : "Up to date";
  const counts = `${plural(copies, "graph")} copied · ${plural(records, "change")} applied`;
  return [
    html("h2", {}, "Replica of ", named(primary)),
    html("p", { class: "figure" }, html("strong", {}, figure), ` ${counts}`),
  ];
}

/** As it is shown, so that a replica that is level is not drawn again at each poll. */
function inBrief({ name, silent_seconds: silent, lag_versions: versions, lag_seconds: lag }) {
  const isSilent = silent > SILENT_SECONDS;
  const [kind, state] = isSilent ? ["bad", `Silent for ${elapsed(silent)}`] : versions ? ["warn", "Behind"] : ["good", "Up to date"];
  return { name, kind, state, versions, lag: elapsed(lag) };
}

function drawReplicas(replicas) {
  const row = ({ name, kind, state, versions, lag }) => [named(name), html("span", { class: kind }, state), count(versions), lag];
  return [html("h2", {}, "Replicas"), table(["Name", "State", ">Versions behind", ">Lag"], replicas.map(row))];
}
