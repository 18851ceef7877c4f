// The page's life: it asks for the key, polls, and says when the service is out of reach.

import { chosen, linkTo } from "./address.js";
import { hasKey, request, setKey } from "./api.js";
import { fill, html } from "./dom.js";
import { graphsView } from "./graphs.js";
import { memoryView } from "./memory.js";
import { replicasView } from "./replicas.js";
import { trafficView } from "./traffic.js";

const POLL_MS = 2000;
const PATIENCE_MS = 10000;
const STATES = { ready: "Ready", loading: "Loading graphs", "catching up": "Catching up", draining: "Shutting down", failed: "Device failed" };

const part = (id) => document.getElementById(id);
const main = document.querySelector("main");
let views = null; // while there is data on show
let timer, turn = 0;

async function poll() {
  clearTimeout(timer);
  const mine = ++turn;
  const signal = AbortSignal.timeout(PATIENCE_MS);
  let overview, problem;
  try {
    if (hasKey() || views || !(await request("console/access", { signal })).needs_key) {
      const query = ["graph", "after"].map((name) => [name, chosen(name)]).filter(([, value]) => value !== null);
      overview = await request("console/overview", { query, signal });
    }
  } catch (error) {
    problem = error;
  }
  if (mine !== turn) return;
  if (!overview && (!problem || problem.status === 401)) return askForKey(hasKey() ? problem?.message : null);
  timer = setTimeout(() => document.hidden || poll(), POLL_MS);
  if (overview) showOverview(overview);
  else showTrouble(problem);
}

function showOverview(overview) {
  if (!views) {
    const [memory, traffic, replicas, graphs] = (views = [memoryView(), trafficView(), replicasView(), graphsView()]);
    fill(main, html("div", { class: "top" }, memory.element, traffic.element), replicas.element, graphs.element);
  }
  // Otherwise a new graph that sorts first would take the place of the one being read.
  if (overview.graph && chosen("graph") === null) history.replaceState(null, "", linkTo({ graph: overview.graph.name }));
  const { version, device, hardware } = overview.service;
  setText(part("about"), `${version} · ${hardware.startsWith(device) ? hardware : `${device} · ${hardware}`}`);
  setPage(STATES[overview.state], overview.state === "ready" ? "good" : "warn");
  for (const view of views) view.update(overview);
}

function showTrouble(problem) {
  setPage("Unreachable", "bad", `${problem.message} Trying again${views ? "; what is below may be out of date" : ""}.`);
}

/** Nothing that a key fetched outlasts it. */
function askForKey(refusal) {
  clearTimeout(timer);
  turn++;
  setKey(null);
  views = null;
  fill(main);
  setText(part("about"), "");
  setPage("", "");
  setText(part("refusal"), refusal ?? "");
  part("refusal").hidden = !refusal;
  part("sign-in").hidden = false;
  part("key").focus();
}

function setPage(state, kind, trouble = "") {
  setText(part("state"), state);
  part("state").className = kind;
  setText(part("trouble"), trouble);
  part("trouble").hidden = !trouble;
  part("loading").hidden = part("sign-in").hidden = true;
  part("forget").hidden = !hasKey();
  main.hidden = !views;
  main.classList.toggle("stale", Boolean(trouble));
}

/** A screen reader would announce even the same text again. */
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const resume = () => part("sign-in").hidden && !document.hidden && poll();

part("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(part("key").value.trim());
  part("key").value = "";
  poll();
});
part("forget").addEventListener("click", () => askForKey(null));
addEventListener("hashchange", resume);
document.addEventListener("visibilitychange", resume);
poll();
