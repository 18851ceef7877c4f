// Device memory against its limit, by graph, and what each worker holds.

import { html, legend, named, redraw, table } from "./dom.js";
import { about, bytes, plural } from "./format.js";

export function memoryView() {
  const element = html("section", { id: "memory", class: "card" });
  const update = ({ service: { used_bytes, memory_limit, evictions, workers }, largest, off_device: off }) =>
    redraw(element, { used: used_bytes, limit: memory_limit, evictions, workers, largest, off }, draw);
  return { element, update };
}

function draw({ used, limit, evictions, workers, largest, off }) {
  const shares = largest.map((graph, i) => [`series-${i}`, named(graph.name), graph.bytes]);
  const rest = used - largest.reduce((total, graph) => total + graph.bytes, 0);
  if (rest > 0) shares.push(["series-rest", "Other graphs and workspace", rest]);
  const notes = [`${about(Math.round((1000 * used) / limit) / 10)}% full`, plural(evictions, "eviction")];
  if (off) notes.push(`${plural(off, "graph")} off the device`);
  return [
    html("h2", {}, "Device memory"),
    html("p", { class: "figure" }, html("strong", {}, bytes(used)), ` of ${bytes(limit)}`),
    html("div", { class: "meter" }, shares.map(([kind, , size]) => segment(kind, size / limit))),
    legend(shares.map(([kind, label, size]) => [kind, label, html("span", { class: "quiet" }, bytes(size))])),
    html("p", { class: "quiet" }, notes.join(" · ")),
    workers.length > 0 &&
      table(["Worker", "Device", ">Holds"], workers.map((w) => [`${w.host}, pid ${w.pid}`, w.device, bytes(w.bytes)])),
  ];
}

function segment(kind, share) {
  const element = html("i", { class: kind });
  element.style.width = `${100 * share}%`;
  return element;
}
