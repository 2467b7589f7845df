// The first page, but for its map.

import { $, el, fill, link, styled, titled } from "./dom.js";
import { badge, bar, empty, head, progress, table } from "./parts.js";
import { amounts, clock, count, percent, span } from "./words.js";

const QUEUES = [
  ["active", "busy", "next to be tried"],
  ["backoff", "move", "pausing before a retry"],
  ["unschedulable", "warn", "until the cluster changes"],
];

export function showOverview(data) {
  $("overview").classList.toggle("follower", !data.queues);
  fill($("decisions"), head("Decisions", "newest first"), decisions(data.decisions));
  if (!data.queues) return;
  fill($("queues"), QUEUES.map(([name, tone, remark]) => queue(name, tone, remark, data)));
  fill($("jobs"), head("Jobs", data.jobs.more && "the latest; podyard get jobs lists all"), jobs(data.jobs.rows, data.now));
  fill($("shares"), head("Queue shares", data.shares.more ? "the first; podyard get queues lists all" : "of the most used resource"), shares(data.shares.rows));
}

function queue(name, tone, remark, { queues, now }) {
  const { count: length, first } = queues[name];
  const rest = length - first.length;
  const row = (pod) => {
    const detail = (pod.nominated && `nominated for ${pod.nominated}`) || pod.message || [`priority ${pod.priority}`, amounts(pod.requests)].filter(Boolean).join(", ");
    const time = pod.until ? `in ${span(pod.until - now)}` : span(now - pod.created);
    return el("li", link("pod", pod.name, pod.namespace), titled(el("span.dim.grow", detail), detail), el("span.dim", time));
  };
  const total = length === null ? titled(el("b.total", "?"), "The queue is too varied to count by namespace") : el("b.total", count(length));
  return el(
    `section.card.queue.${name}`,
    el("div.head", el(`i.dot.${tone}`), el("h2", `${name}Q`), el("span.dim.grow", remark), total),
    length === 0 ? empty("Empty") : el("ul", first.map(row)),
    rest > 0 && el("p.dim.more", first.length ? `and ${count(rest)} more` : "further back in the queue"),
  );
}

function decisions(rows) {
  if (!rows.length) return empty("Nothing has been decided lately");
  const row = (each) =>
    el(
      "li",
      el("div", badge(each.what), el("span.grow", link("pod", each.name, each.namespace)), el("time.dim", clock(each.time))),
      (each.node || each.message) && titled(el("p.dim", each.node && ["on ", link("node", each.node), each.message && ": "], each.message), each.message),
    );
  return el("div.feed", el("ul", rows.map(row)));
}

function jobs(rows, now) {
  if (!rows.length) return empty("No jobs");
  const row = (job) => {
    const [drawn] = progress(job, job.size);
    const state = job.phase === "Pending" ? job.reason || job.phase : job.phase;
    const tasks = `${count(job.succeeded + job.failed + job.bound)} / ${count(job.size)}`;
    return [link("job", job.name, job.namespace), job.kind, job.queue, titled(badge(state), job.message), drawn, tasks, span(now - job.created)];
  };
  return el("div.scroll", table(["Job", "Kind", "Queue", "State", "Tasks", "Placed>", "Age>"], rows.map(row)));
}

function shares(rows) {
  if (!rows.length) return empty("No Queue objects");
  const row = (queue) => {
    const drawn = bar(["busy", queue.share]);
    for (const [kind, share] of [["guarantee", queue.guaranteedShare], ["limit", queue.limitShare]]) {
      if (share !== null && share <= 1) drawn.append(styled(el(`b.${kind}`), { left: `${100 * share}%` }));
    }
    const facts = [["uses", queue.used], ["guarantee", queue.guarantee], ["limit", queue.limit]]
      .map(([word, values]) => amounts(values, true) && `${word}: ${amounts(values, true)}`)
      .concat(`weight: ${queue.weight}`);
    const name = styled(el("span", queue.name), { paddingLeft: `${Math.min(queue.depth, 6)}em` });
    return [name, titled(drawn, facts.filter(Boolean).join("\n")), percent(queue.share), count(queue.waiting)];
  };
  return [
    el("div.scroll", table(["Queue", "", "Share>", "Waiting>"], rows.map(row))),
    el("div.legend.dim", el("span", el("b.guarantee"), "guarantee"), el("span", el("b.limit"), "limit")),
  ];
}
