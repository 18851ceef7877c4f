// Draws what a run gave: rows, or each node's best destinations.

import { html, named, table } from "./dom.js";
import * as format from "./format.js";

const MOST_COLUMNS = 64;

/** Each is a tensor with a `name`, which is undefined for a program's only output, and the `width` of its rows. */
export const outputsIn = ({ out }, { names = [undefined] }) =>
  names.map((name) => {
    const tensor = name === undefined ? out : out[name];
    return { name, ...tensor, width: tensor.shape.slice(1).reduce((a, b) => a * b, 1) };
  });

export function drawRows(nodes, { name, dtype, shape, data, width }) {
  const columns = Array.from({ length: Math.min(width, MOST_COLUMNS) }, (_, i) => `>${shape.length > 1 ? i : "Value"}`);
  const row = (values, i) =>
    [named(String(nodes[i])), ...[values].flat(Infinity).slice(0, MOST_COLUMNS).map((x) => format.exact(x, dtype))];
  const cut = width > MOST_COLUMNS ? `; the first ${MOST_COLUMNS} numbers of each row are shown` : "";
  return [
    name !== undefined && html("h4", {}, named(name)),
    table(["Node", ...columns], data.map(row)),
    html("p", { class: "quiet" }, `${format.shape(shape)} ${dtype}${cut}`),
  ];
}

export function drawRanking(nodes, { items, scores, dtype }) {
  const rows = nodes.flatMap((node, i) =>
    items[i].length
      ? items[i].map((item, rank) => [!rank && named(String(node)), rank + 1, named(String(item)), format.exact(scores[i][rank], dtype)])
      : [[named(String(node)), "", "No candidate is left", ""]],
  );
  return table(["Node", ">Rank", "Destination", ">Score"], rows);
}
