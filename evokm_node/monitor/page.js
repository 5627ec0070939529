// Names come from the node, so they enter the page only as textContent and never reach Plotly.
"use strict";

const INK = "#33658a";
const MARKS = { drift: "#d1495b", fault: "#e09f3e", promoted: "#5a9367" };
const sections = new Map();

const short = (value) => (value == null ? "–" : String(Number(value.toPrecision(3))));
const total = (counts) => Object.values(counts ?? {}).reduce((a, b) => a + b, 0);

function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

function fill(table, head, rows) {
  const content = JSON.stringify(rows);
  if (table.dataset.content === content) return; // keeps a selection alive
  table.dataset.content = content;
  const line = (tag) => (cells) => element("tr", ...cells.map((cell) => element(tag, cell)));
  table.replaceChildren(line("th")(head), ...rows.map(line("td")));
}

function plot(target, traces, x, yaxis, empty) {
  const blank = !traces.some((trace) => trace.x.length);
  const layout = {
    margin: { l: 60, r: 10, t: 22, b: 36 },
    font: { size: 11 },
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    xaxis: { title: { text: x }, zeroline: false, visible: !blank },
    yaxis: { ...yaxis, zeroline: false, exponentformat: "none", visible: !blank },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    annotations: blank ? [{ text: empty, showarrow: false, xref: "paper", yref: "paper" }] : [],
    uirevision: true,
  };
  Plotly.react(target, traces, layout, { displayModeBar: false, responsive: true });
}

function curve(points, more) {
  const [x, y] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return { x, y, mode: "lines", line: { color: INK }, ...more };
}

function create(name, outputs) {
  const section = document.querySelector("template").content.firstElementChild.cloneNode(true);
  section.querySelector("h2").textContent = name;
  section.querySelector("select").append(...outputs.map((output) => element("option", output)));
  for (const button of section.querySelectorAll("button")) {
    button.onclick = async () => {
      const answer = await fetch(`${button.value}/${encodeURIComponent(name)}`, { method: "POST" });
      section.querySelector(".answer").textContent = await answer.text();
    };
  }
  document.querySelector("main").append(section);
  sections.set(name, section);
  return section;
}

function stateOf(status) {
  if (status.storage) return status.storage;
  if (status.frozen?.length) return `frozen: ${status.frozen.join(", ")}`;
  if (["fault", "contact", "adapting"].includes(status.state)) return status.state;
  if (status.paused) return "paused";
  if (status.pinned) return "pinned";
  if (status.search) return `serving, with a ${status.search.job} running`;
  return status.version ? "serving" : "waiting for rows";
}

function show(name, mapping) {
  const { status, events, trace } = mapping;
  const section = sections.get(name) ?? create(name, status.outputs);
  const part = (selector) => section.querySelector(selector);
  part(".state").textContent = stateOf(status);

  const figures = {
    version: status.version,
    nMSE: short(status.nmse),
    "rows / s": Math.round(mapping.row_rate),
    "predictions / s": Math.round(mapping.prediction_rate),
    "round trip": mapping.latency == null ? "–" : `${(1000 * mapping.latency).toFixed(2)} ms`,
    "lost / unpaired": `${mapping.lost} / ${total(status.pairing?.unmatched)}`,
    rejected: total(status.rejected),
    drifts: status.drifts,
    faults: status.faults,
  };
  const figure = ([key, value]) => element("div", element("dt", key), element("dd", value));
  part(".figures").replaceChildren(...Object.entries(figures).map(figure));

  const since = mapping.errors[0]?.[0] ?? Infinity;
  const marks = Object.entries(MARKS).map(([kind, color]) => {
    const rows = events.filter((e) => e.event === kind && e.row >= since).map((e) => e.row);
    const top = kind === "promoted" ? 0.12 : 1;
    const strokes = rows.flatMap((row) => [[row, 0], [row, top], [null, null]]);
    return curve(strokes, { name: kind, yaxis: "y2", line: { color }, hoverinfo: "x+name" });
  });
  const errors = [curve(mapping.errors, { name: "nMSE" }), ...marks];
  const logarithmic = { type: "log", dtick: "D2", title: { text: "nMSE" } };
  if (mapping.errors.some(([, e]) => e > 30 * status.nmse || e < status.nmse / 30)) logarithmic.dtick = 1;
  plot(part(".errors"), errors, "training row", logarithmic, "no rows scored yet");

  const output = part("select").selectedIndex;
  const series = (key) => (trace?.rows ?? []).map((row, i) => [row, trace[key][i][output]]);
  const dots = { name: "measured", mode: "markers", marker: { size: 4, color: "#9aa5b1" } };
  const pair = [curve(series("measured"), dots), curve(series("predicted"), { name: "predicted" })];
  plot(part(".outputs"), pair, "training row", {}, "no rows scored yet");

  const steps = { mode: "lines+markers", line: { color: INK, shape: "hv" } };
  const best = { title: { text: "best cv error" }, automargin: true };
  plot(part(".search"), [curve(mapping.search, steps)], "evaluation", best, "none seen yet");

  const newest = [...events].reverse();
  const rounded = (text) => text.replace(/\d+\.\d+(e[-+]?\d+)?/g, (number) => short(Number(number)));
  const versions = newest.filter((event) => event.event === "promoted").flatMap((event) =>
    event.new.map((m) => [event.version, event.reason, short(m.C), m.centres, rounded(m.kernel)]));
  fill(part(".versions"), ["version", "reason", "C", "centres", "kernel"], versions);
  const clock = (event) => new Date(1000 * event.t).toTimeString().slice(0, 8);
  fill(part(".events"), ["time", "event"], newest.map((event) => [clock(event), event.text]));
}

async function refresh() {
  const problem = document.getElementById("problem");
  const state = await fetch("state").then((answer) => answer.json(), () => null);
  setTimeout(refresh, 500);
  if (!state) return void (problem.textContent = "The monitor has stopped.");
  document.getElementById("node").textContent = `evokm · ${state.node}`;
  problem.textContent = state.problem ? `The node does not answer: ${state.problem}` : "";
  for (const [name, mapping] of Object.entries(state.mappings)) show(name, mapping);
}

refresh();
