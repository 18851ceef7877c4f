// Numbers and names, as the console writes them.

const whole = new Intl.NumberFormat("en");
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const tiny = new Intl.NumberFormat("en", { notation: "scientific", maximumSignificantDigits: 3 });

export const count = (number) => whole.format(number);
export const about = (number) => rough.format(number);
export const compact = (number) => short.format(number);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const shape = (sizes) => sizes.map(count).join(" × ") || "scalar";
export const duration = (seconds) => (seconds < 1 ? `${about(seconds * 1e3)} ms` : `${about(seconds)} s`);

export function elapsed(seconds) {
  if (seconds < 120) return seconds ? duration(seconds) : "0 s";
  return seconds < 7200 ? `${about(seconds / 60)} min` : `${about(seconds / 3600)} h`;
}

/** A contribution, which is null if it is not finite. */
export function signed(score) {
  if (score === null) return "not finite";
  const size = Math.abs(score);
  return (score < 0 ? "−" : "+") + (size < 1e-3 || size >= 1e6 ? tiny.format(size).toLowerCase() : about(size));
}

/** A tensor's number, in the fewest digits that still mean the same float32. */
export function exact(x, dtype) {
  if (typeof x !== "number" || dtype === "float64" || !dtype.includes("float")) return String(x);
  const spellings = Array.from({ length: 9 }, (_, digits) => Number(x.toPrecision(digits + 1)));
  return String(spellings.find((each) => Math.fround(each) === x) ?? x);
}

/** In powers of 1000, as --memory-limit reads them. */
export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, Number(number.toPrecision(3)))) / 3));
  return `${about(number / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const UNTYPED = new Map([["_N", "nodes"], ["_U", "sources"], ["_V", "destinations"]]);

export const ntype = (name) => UNTYPED.get(name) ?? name;
export const etype = ([src, name, dst]) => (name === "_E" ? "edges" : `${name} (${src} → ${dst})`);
export const isOffDevice = (graph) => ["host", "disk"].includes(graph.device);
export const place = (graph) => (graph.device === "host" ? "in host memory" : `on ${graph.device}`);
