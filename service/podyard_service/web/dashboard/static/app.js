// Signs in, reads the route from the address, and keeps its page fresh.

import { $, el, fill, keepingFocus, listRoute, printable } from "./dom.js";
import { jobPage } from "./job.js";
import { listPage, refusedList, searchPage } from "./lists.js";
import { NodeMap } from "./map.js";
import { nodePage } from "./node.js";
import { showOverview } from "./overview.js";
import { planPage } from "./plan.js";
import { podPage } from "./pod.js";
import { queuePage } from "./queue.js";
import { borrowToken, forgetToken, signIn, signOut, token } from "./session.js";
import { clock } from "./words.js";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 15000;
const TOO_MANY_REQUESTS = 429;
const PAGES = new Map([["pod", podPage], ["job", jobPage], ["node", nodePage], ["queue", queuePage]]);
const ROUTE = /^#\/((pod|job)\/\w[\w%.-]*|node|queue)\/\w[\w%.-]*(\?.*)?$/;
const LISTS = new Map([["search", searchPage], ["plan", planPage], ...["pods", "jobs", "nodes", "queues"].map((kind) => [kind, listPage(kind)])]);

const map = new NodeMap(async (selector) => (await ask(`matches?${new URLSearchParams({ selector })}`)).rows);
let timer;
let turn = 0; // an answer to an earlier turn is dropped
let shownAt = 0;
let paused = false;

async function ask(path) {
  const headers = token() ? { Authorization: `Bearer ${token()}` } : {};
  let response, body;
  try {
    response = await fetch(`dashboard/api/${path}`, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    body = await response.json();
  } catch {
    throw new Error("the server cannot be reached");
  }
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
  return body;
}

function reveal(id) {
  for (const each of ["overview", "detail", "sign-in"]) $(each).hidden = each !== id;
  $("lists").hidden = $("find").hidden = $("pause").hidden = id === "sign-in";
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
  const own = ++turn, path = location.hash.slice(2);
  const list = LISTS.get(path.split("?")[0]), page = list ?? PAGES.get(path.split("/")[0]);
  try {
    if (path && !list && !ROUTE.test(location.hash)) throw Object.assign(new Error("there is no such page"), { status: 404 });
    const data = await ask(path || `overview?version=${map.version}`);
    if (own !== turn) return;
    keepingFocus(() => show(data, page));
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
    data.leaderIsAway && "The leader does not answer, so this page shows only what the database holds.",
    data.leader && [
      "This replica follows the leader at ", el("code", data.leader),
      ". Open that server's --http address for the counts of waiting pods, the node map and the queues' shares. The lists, the search and the other pages work here too.",
    ],
  );
  // On a new page the next Tab goes to its first link, unless the user has gone elsewhere meanwhile.
  if (!shownAt) {
    if (document.activeElement === document.body) $(page ? "detail" : "overview").focus({ preventScroll: true });
    scrollTo(0, history.state?.scroll ?? 0);
  }
  shownAt = data.now;
  setState(paused ? "Paused" : "Live");
}

function showFailure({ status, message }) {
  if (status >= 400 && status < 500 && status !== TOO_MANY_REQUESTS) {
    const back = el("a", "Back to the overview");
    back.href = "#/";
    fill($("detail"), refusedList(message) ?? el("section.card.refusal", el("p.lead", message), back));
    reveal("detail");
    setState(paused ? "Paused" : "Live");
    return notify();
  }
  notify(`Cannot refresh: ${message}.`, shownAt > 0 && ` This is how things stood at ${clock(shownAt)}.`, " Trying again.");
  setState("Offline");
}

function askForToken({ status, message }) {
  const hadOne = token();
  forgetToken();
  for (const id of ["caller", "detail", "queues", "decisions", "failures", "jobs", "shares"]) fill($(id));
  $("sign-out").hidden = true;
  setState("Live");
  reveal("sign-in");
  notify((hadOne || status === 403) && `Not signed in: ${message}.`);
}

function navigate() {
  if (location.hash.startsWith("#token=")) {
    signIn(location.hash);
    history.replaceState(null, "", location.pathname);
  }
  $("sign-out").hidden = !token();
  const [path, query] = location.hash.split("?"), [, kind, ...names] = path.split("/");
  document.title = printable([names.join("/") || kind, "Podyard"].filter(Boolean).join(" · "));
  if (kind === "search") $("find").q.value = new URLSearchParams(query).get("q") ?? "";
  document.activeElement?.blur();
  $("overview").hidden = $("detail").hidden = true;
  fill($("detail"));
  shownAt = 0;
  refresh();
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn(event.target.token.value.trim());
  event.target.reset();
  navigate();
};
$("sign-out").onclick = signOut;
$("find").onsubmit = (event) => {
  event.preventDefault();
  const q = event.target.q.value.trim();
  if (q) location.hash = listRoute("search", { q });
};
$("pause").onclick = () => {
  paused = $("pause").dataset.state === "Live"; // so a click on "Offline" tries again
  $("pause").setAttribute("aria-pressed", paused);
  refresh();
};
addEventListener("hashchange", navigate);
// A page is drawn too late for the browser to restore its scroll on Back.
history.scrollRestoration = "manual";
addEventListener("click", () => history.replaceState({ scroll: scrollY }, ""), { capture: true });
document.addEventListener("visibilitychange", () => document.hidden || paused || !$("sign-in").hidden || refresh());
navigate();
if (!token()) borrowToken(navigate);
