// Reads what was typed into the run box. Each function throws an Error that can be shown as it is.

export function integersIn(text, label) {
  return text.split(/[\s,]+/).filter(Boolean).map((word) => {
    if (/^-?\d{1,15}$/.test(word)) return Number(word);
    throw new Error(`${label}: "${word}" is not an integer of at most 15 digits; separate integers with commas.`);
  });
}

/** Always strings: the service reads digits as an integer key, where JavaScript would round a long one. */
export function keysIn(text) {
  const words = (text.match(/\s*"(?:[^"]|"")*"\s*(?=,|$)|[^,]+/g) ?? []).map((word) => word.trim()).filter(Boolean);
  return words.map((word) => (/^".*"$/.test(word) ? word.slice(1, -1).replaceAll('""', '"') : word));
}

/** As `keysIn` would read it back. */
export const quoted = (key) => key.replace(/.*[,"].*|^\s.*|.*\s$/, (all) => `"${all.replaceAll('"', '""')}"`);

/** A time or a duration: a number, with every digit of a long integer, or else text for the service to read. */
export function timeIn(typed, label) {
  const text = typed.trim(), number = Number(text);
  if (!/^-?[\d.]+(e[+-]?\d+)?$/i.test(text) || !Number.isFinite(number)) return text || undefined;
  if (Number.isSafeInteger(number) || !/^-?\d+$/.test(text)) return number;
  if (JSON.rawJSON) return JSON.rawJSON(String(BigInt(text)));
  throw new Error(`${label}: this browser would round ${text}; use a newer one.`);
}
