// A panel whose data needs the graph itself. It asks once, and brings a graph back to the device only on a click.

import { latestOnly } from "./api.js";
import { button, empty, failure, fill, html } from "./dom.js";
import { isOffDevice, place } from "./format.js";

/** `target` gives the request's path and query; `draw` gives the reply's elements. */
export function inspection(what, target, draw) {
  const element = html("div");
  const send = latestOnly();
  let graph, isWanted = true, shownVersion = null;

  function ask(load) {
    const [path, query] = target(graph);
    const { version } = graph;
    [isWanted, shownVersion] = [false, null];
    fill(element, empty("Loading…"));
    send(
      path,
      { query: [["id", graph.id], ["load", load], ...query] },
      (reply) => {
        shownVersion = version;
        fill(element, draw(reply));
      },
      (problem) => {
        isWanted = problem.isPassing; // so that the next poll to succeed asks again
        fill(element, failure(problem), button("Try again", refresh));
      },
    );
  }

  function refresh() {
    if (!isOffDevice(graph)) return ask(false);
    isWanted = true;
    const why = `This graph is ${place(graph)}. Showing its ${what} loads it, which may evict others.`;
    fill(element, empty(why, html("br"), button(`Load and show ${what}`, () => ask(true))));
  }

  function update(latest) {
    const isFirst = !graph;
    graph = latest;
    if (isFirst || (isWanted && !isOffDevice(graph))) refresh();
  }
  return { element, update, refresh, isStale: () => shownVersion !== null && shownVersion !== graph.version };
}
