// Requests to the service. Paths are relative, so the console also works behind a proxy's prefix.

const STORED_AS = "fanin.key";
let key = stored((storage) => storage.getItem(STORED_AS)) ?? null;

export const hasKey = () => key !== null;

export function setKey(given) {
  key = given;
  stored((storage) => (key === null ? storage.removeItem(STORED_AS) : storage.setItem(STORED_AS, key)));
}

/** A browser that blocks storage still has the key until the page is left. */
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return undefined;
  }
}

/** Its status is 0 if nothing answered. */
class Problem extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
    this.isPassing = [0, 429, 502, 503, 504].includes(status);
  }
}

export const graphPath = (graph, ...rest) => ["v1", "graphs", graph.name, ...rest].map(encodeURIComponent).join("/");

/** Gives the reply's JSON, or throws a Problem. With a body, it is a POST. */
export async function request(path, { query = [], body, signal } = {}) {
  const headers = { accept: "application/json" };
  if (body) headers["content-type"] = "application/json";
  // A header holds bytes, and the service compares them with the key's UTF-8.
  if (hasKey()) headers.authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  const url = query.length ? `${path}?${new URLSearchParams(query)}` : path;
  const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal, cache: "no-store" };
  let reply, text;
  try {
    reply = await fetch(url, options);
    text = await reply.text();
  } catch {
    throw new Problem(0, "The service cannot be reached.");
  }
  const answer = parsed(text);
  if (reply.ok && answer) return answer;
  throw new Problem(reply.status, answer?.detail ?? `The service gave no readable answer (HTTP ${reply.status}).`);
}

/** Null unless it is JSON. An integer that a double would round stays as its digits. */
function parsed(text) {
  const isRounded = (value, source) => !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
  try {
    return JSON.parse(text, (_, value, context) => (isRounded(value, context?.source) ? context.source : value));
  } catch {
    return null;
  }
}

/** For one panel's requests: each cancels the one before, whose outcome is then never shown. */
export function latestOnly() {
  let current;
  return async (path, options, onReply, onProblem) => {
    current?.abort();
    const { signal } = (current = new AbortController());
    const [show, outcome] = await request(path, { ...options, signal }).then(
      (reply) => [onReply, reply],
      (problem) => [onProblem, problem],
    );
    if (!signal.aborted) show(outcome);
  };
}
