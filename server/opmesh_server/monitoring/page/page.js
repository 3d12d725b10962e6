// Asks the coordinator for its status every second, and shows it.

import { html, meter, table, update } from "./elements.js";
import { drawGraph } from "./graph.js";

const REFRESH_MS = 1000, PATIENCE_MS = 10_000;
const COLOUR_COUNT = 8;
const TONES = { running: "busy", OK: "good", finished: "good", closed: "", CANCELLED: "", interrupted: "warn", retry: "warn", lost: "warn" };

const count = new Intl.NumberFormat("en").format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const percent = (share) => `${Math.round(100 * share)}%`;

function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(size || 1) / 10));
  return `${Number((size / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function duration(seconds) {
  if (seconds < 1) return `${Number((1000 * seconds).toPrecision(2))} ms`;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

const ago = (seconds) => (seconds < 10 ? "just now" : `${duration(seconds)} ago`);
const badge = (state) => html("span", { class: `badge ${TONES[state] ?? "bad"}` }, state);
const dim = (text) => html("span", { class: "dim" }, text);
const nothing = (text) => html("p", { class: "dim" }, text);
const show = (id, ...children) => update(document.getElementById(id), children.flat());

// A device keeps its colour for as long as the page is open, while others come and go.
const colours = new Map([["", "fed"]]);
function colourOf(device) {
  if (!colours.has(device)) colours.set(device, `colour-${(colours.size - 1) % COLOUR_COUNT}`);
  return colours.get(device);
}
const swatch = (device, label) => html("span", { class: `swatch ${colourOf(device)}` }, label);

function showTotals({ totals, workers }) {
  const figures = {
    Workers: workers.length,
    "In progress": totals.running + totals.streaming,
    Runs: totals.runs,
    "Elements kept": totals.filtered_elements,
    "Elements dropped": totals.dropped_elements,
    "Tensors moved": bytes(totals.tensor_bytes),
    Errors: totals.errors,
    Retries: totals.retries,
  };
  const figure = ([name, value]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, typeof value === "string" ? value : compact(value)));
  show("totals", Object.entries(figures).map(figure));
}

function showWorkers(workers) {
  const columns = { Job: "", Replica: "number", Task: "number", Devices: "", Address: "", Load: "", Memory: "" };
  const rows = workers.map(({ job, replica, task, devices, address, pid, busy_cores, memory }) => {
    const total = (key) => devices.reduce((sum, device) => sum + device[key], 0);
    const described = ({ name, model }) => html("div", {}, swatch(name, name.split("/device:")[1]), " ", dim(model));
    return [
      {},
      html("b", {}, job),
      replica,
      task,
      devices.map(described),
      [address, dim(` pid ${pid}`)],
      meter(busy_cores / total("cores"), `${busy_cores.toFixed(1)} of ${total("cores")} core${total("cores") === 1 ? "" : "s"}`),
      meter(memory / total("memory"), `${bytes(memory)} of ${bytes(total("memory"))}`),
    ];
  });
  show("workers", rows.length ? table(columns, rows) : nothing("No worker has joined. Start one with: opmesh worker --coordinator ADDRESS"));
}

function stagesTable({ stages, bottleneck, reader }) {
  const columns = { Stage: "text", Op: "", Workers: "number", Elements: "number", "Per second": "number", Kept: "number", Dropped: "number", Busy: "" };
  const named = (name, isSlowest) => [name, " ", isSlowest && html("span", { class: "badge warn" }, "bottleneck")];
  const rows = stages.map(({ name, op, workers, elements, rate, kept, dropped, busy }) => [
    { class: name === bottleneck ? "bottleneck" : "" },
    named(name, name === bottleneck),
    dim(op),
    workers,
    count(elements),
    compact(rate),
    kept == null ? "" : count(kept),
    dropped == null ? "" : count(dropped),
    meter(busy, percent(busy)),
  ]);
  const isReader = bottleneck === null;
  const last = [{ class: isReader ? "bottleneck" : "" }, named(dim("the client, reading"), isReader), ...Array(6).fill(""), meter(reader, percent(reader))];
  return table(columns, [...rows, last]);
}

// Running streams are open and ended ones folded, until the viewer says otherwise.
const unfolded = new Map();
function showStreams(streams) {
  const described = (stream, at) => {
    const { id, state, leader, seconds, stages } = stream;
    const outline = `${count(stages.at(-1)?.elements ?? 0)} elements in ${duration(seconds)}, led by ${leader}`;
    const isOpen = unfolded.get(id) ?? (state === "running" || at === 0);
    const summary = html("summary", { "data-stream": id }, html("code", {}, id), badge(state), dim(outline));
    return html("details", isOpen ? { open: "" } : {}, summary, stagesTable(stream));
  };
  show("streams", streams.length ? streams.map(described) : nothing("No pipeline has been read yet."));
}

function showRuns(runs, graph) {
  const columns = { "Fetches and targets": "text", Latest: "", State: "", Runs: "number", Mean: "number", Ended: "number" };
  const rows = runs.map((run) => [
    { class: run.key === graph?.key ? "chosen" : "" },
    html("a", { href: `#${run.key}` }, run.name || "nothing"),
    html("code", {}, run.id),
    badge(run.state),
    run.count ? count(run.count) : "",
    duration(run.seconds),
    run.count ? dim(ago(run.ago)) : "",
  ]);
  show("runs", rows.length ? table(columns, rows) : nothing("No graph has been run yet."));
}

function showEvents(events) {
  const described = (event) =>
    html("li", {}, html("div", {}, badge(event.kind), html("code", {}, event.run), dim(ago(event.ago))), event.text);
  show("events", events.length ? html("ul", {}, events.map(described)) : nothing("None."));
}

function showGraph(graph) {
  const devices = [...new Set(graph?.nodes.map((node) => node.device))].sort();
  const omitted = graph?.omitted ? dim(`${count(graph.omitted)} more nodes are not drawn; opmesh plan --dot draws them all.`) : [];
  show("graph-name", graph ? dim(`of ${graph.name}`) : []);
  show("graph", graph?.nodes.length ? drawGraph(graph.nodes, colourOf) : nothing("The latest run's graph is drawn here."));
  show("legend", devices.map((device) => swatch(device, device || "fed")), omitted);
}

async function refresh() {
  let status;
  try {
    // Relative to the origin, since `fetch` refuses a base address that holds a password.
    const url = new URL(`status.json?run=${encodeURIComponent(location.hash.slice(1))}`, location.origin + location.pathname);
    const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
    status = await response.json();
  } catch {
    // What was last heard stays, faded, until the coordinator answers again.
  }
  document.body.classList.toggle("stale", !status);
  show("link", html("span", { class: `badge ${status ? "good" : "bad"}` }, status ? "live" : "the coordinator does not answer"));
  if (!status) return;
  showTotals(status);
  showWorkers(status.workers);
  showStreams(status.streams);
  showRuns(status.runs, status.graph);
  showEvents(status.events);
  showGraph(status.graph);
}

addEventListener("hashchange", refresh);
addEventListener("click", ({ target }) => {
  const summary = target.closest("summary");
  if (summary) unfolded.set(summary.dataset.stream, !summary.parentElement.open);
});
for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
