// Builds elements. A string is always a text node, never markup.

const build = (create) => (tag, attributes = {}, ...children) => {
  const element = create(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
};

export const html = build((tag) => document.createElement(tag));
export const svg = build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

/** Replaces an element's children. Lists are flattened, and false and null are left out. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child !== false && child != null) element.append(child);
  return element;
}

const drawnFrom = new WeakMap();

/** Draws only if the data has changed, so that a poll takes away no selection. It keeps focus and scrolling. */
export function redraw(element, data, draw) {
  const text = JSON.stringify(data);
  if (drawnFrom.get(element) === text) return;
  drawnFrom.set(element, text);
  const focused = element.contains(document.activeElement) && document.activeElement.href;
  const scrollers = () => [...element.querySelectorAll(".scrolls, .items")];
  const positions = scrollers().map(({ scrollLeft, scrollTop }) => [scrollLeft, scrollTop]);
  fill(element, draw(data));
  scrollers().forEach((scroller, i) => scroller.scrollTo(...(positions[i] ?? [0, 0])));
  if (focused) [...element.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
}

/** A heading that begins with ">" marks a column of numbers. */
export function table(headings, rows) {
  const cell = (tag, content, i) => html(tag, { class: headings[i].startsWith(">") && "number" }, content);
  const head = html("tr", {}, headings.map((heading, i) => cell("th", heading.replace(/^>/, ""), i)));
  const body = rows.map((row) => html("tr", {}, row.map((content, i) => cell("td", content, i))));
  return html("div", { class: "scrolls" }, html("table", {}, html("thead", {}, head), html("tbody", {}, body)));
}

export const empty = (...content) => html("p", { class: "empty" }, content);
export const failure = (error) => html("p", { class: "error", role: "alert" }, error.message);
export const button = (label, onclick) => html("button", { type: "button", onclick }, label);

/** A user's name, which cannot reorder the text around it whatever its script. */
export const named = (name) => html("bdi", { class: "name" }, name);

export const legend = (entries) =>
  html("ul", { class: "legend" }, entries.map(([kind, ...label]) => html("li", {}, html("i", { class: kind }), label)));

const ruler = document.createElement("canvas").getContext("2d");

/** In pixels. `font` is a weight and a size, and the family is the page's. */
export function textWidth(text, font) {
  ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  return ruler.measureText(text).width;
}
