// Signs in, reads the route from the address, and keeps its page fresh.

import { jobPage, nodePage, podPage } from "./details.js";
import { $, el, fill, printable, route } from "./dom.js";
import { NodeMap } from "./map.js";
import { showOverview } from "./overview.js";
import { clock } from "./words.js";

const REFRESH_MS = 2000;
const PATIENCE_MS = 15000;
const TOKEN = "podyard-token"; // kept for this tab only, and never in a cookie
const PAGES = new Map([["pod", podPage], ["job", jobPage], ["node", nodePage]]);
const ROUTE = /^#\/((pod|job)\/\w[\w%.-]*|node)\/\w[\w%.-]*$/;

const map = new NodeMap(async (selector) => (await ask(`matches?${new URLSearchParams({ selector })}`)).rows);
let timer;
let turn = 0; // an answer to an earlier turn is dropped
let shownAt = 0;
let paused = false;

async function ask(path) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  let response, body;
  try {
    response = await fetch(`dashboard/api/${path}`, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
    body = await response.json();
  } catch {
    throw new Error("the server cannot be reached");
  }
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
  return body;
}

function reveal(id) {
  for (const each of ["overview", "detail", "sign-in"]) $(each).hidden = each !== id;
  $("find").hidden = $("pause").hidden = id === "sign-in";
}

function notify(...message) {
  fill($("notice"), message);
  $("notice").hidden = !$("notice").textContent;
}

function setState(word) {
  $("pause").dataset.state = word;
  fill($("pause"), word);
  document.body.classList.toggle("stale", word === "Offline");
}

async function refresh() {
  clearTimeout(timer);
  const own = ++turn, path = location.hash.slice(2), page = PAGES.get(path.split("/")[0]);
  try {
    if (path && !ROUTE.test(location.hash)) throw Object.assign(new Error("there is no such page"), { status: 404 });
    const data = await ask(path || `overview?edition=${map.edition}`);
    if (own !== turn) return;
    show(data, page);
  } catch (error) {
    if (own !== turn) return;
    if (error.status === 401 || (error.status === 403 && !path)) return askForToken(error);
    showFailure(error);
  }
  if (!paused && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

function show(data, page) {
  const { name, role, namespaces } = data.caller;
  fill($("caller"), name === role ? name : `${name} (${role})`, namespaces.length > 0 && ` in ${namespaces.join(", ")}`);
  reveal(page ? "detail" : "overview");
  if (page) fill($("detail"), page(data));
  else showOverview(data);
  if (data.nodes) map.show(data.nodes);
  notify(
    data.leader && [
      "This replica follows the leader at ", el("code", data.leader),
      ". Open that server's --http address for the queues, the node map, jobs and shares. Decisions and the pages of pods, jobs and nodes work here too.",
    ],
  );
  shownAt = data.now;
  setState(paused ? "Paused" : "Live");
}

function showFailure({ status, message }) {
  if (status >= 400 && status < 500) {
    const back = el("a", "Back to the overview");
    back.href = "#/";
    fill($("detail"), el("section.card.refusal", el("p.lead", message), back));
    reveal("detail");
    setState(paused ? "Paused" : "Live");
    return notify();
  }
  notify(`No news: ${message}.`, shownAt > 0 && ` This is how things stood at ${clock(shownAt)}.`, " Trying again.");
  setState("Offline");
}

function askForToken({ status, message }) {
  const hadOne = sessionStorage.getItem(TOKEN);
  sessionStorage.removeItem(TOKEN);
  for (const id of ["caller", "detail", "queues", "decisions", "jobs", "shares"]) fill($(id));
  $("sign-out").hidden = true;
  setState("Live");
  reveal("sign-in");
  notify((hadOne || status === 403) && `Not signed in: ${message}.`);
}

function signIn(token) {
  // Anything else could not be sent as a header, and is no token.
  sessionStorage.setItem(TOKEN, /^[!-~]+$/.test(token) ? token : "malformed");
}

function navigate() {
  if (location.hash.startsWith("#token=")) {
    signIn(new URLSearchParams(location.hash.slice(1)).get("token"));
    history.replaceState(null, "", location.pathname);
  }
  $("sign-out").hidden = !sessionStorage.getItem(TOKEN);
  document.title = printable([location.hash.split("/").slice(2).join("/"), "Podyard"].filter(Boolean).join(" · "));
  $("overview").hidden = $("detail").hidden = true;
  shownAt = 0;
  refresh();
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn(event.target.token.value.trim());
  event.target.reset();
  navigate();
};
$("sign-out").onclick = () => {
  sessionStorage.removeItem(TOKEN);
  location.reload();
};
$("find").onsubmit = (event) => {
  event.preventDefault();
  const [name, namespace = "default"] = event.target.pod.value.trim().split("/").reverse();
  if (name) location.hash = route("pod", namespace, name);
  event.target.reset();
};
$("pause").onclick = () => {
  $("pause").setAttribute("aria-pressed", (paused = !paused));
  refresh();
};
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || paused || !$("sign-in").hidden || refresh());
navigate();
