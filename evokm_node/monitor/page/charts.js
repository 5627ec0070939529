// A mapping's charts.

import { curve, errorAxis, GREY, INK, plain, plot, wrapped } from "./plot.js";
import { localTime } from "./text.js";

const NO_ROWS = "no rows have been scored yet";
const ROWS = { title: { text: "training row" } };
// The event, its colour, and how high its stroke is.
const MARKS = [
  ["drift", "#d1495b", 1],
  ["fault", "#7b2d8b", 1],
  ["contact", "#e09f3e", 0.6],
  ["ready", "#1d5c8f", 1],
  ["promoted", "#5a9367", 0.08],
];
const PAUSES = { "node down": "#b4232326", "drives off": "#9aa5b150" };

/** The points of the error's line, which is broken where no rows came for a long time. */
function errorLine({ row, t, nmse }, place) {
  const paces = t.map((now, i) => (i ? (now - t[i - 1]) / (row[i] - row[i - 1]) : 0));
  const usual = paces.toSorted((a, b) => a - b)[paces.length >> 1];
  return nmse.flatMap((error, i) => {
    const point = [place({ row: row[i], t: t[i] }), error];
    return paces[i] > 20 * usual && t[i] - t[i - 1] > 10 ? [[point[0], null], point] : [point];
  });
}

export function drawErrors(target, errors, history, pauses, byTime) {
  const events = history.filter((event) => !event.revised);
  const place = (thing) => (byTime ? localTime(thing.t) : thing.row);
  const marks = MARKS.map(([kind, color, top]) => {
    const own = events.filter((event) => event.event === kind && place(event) != null);
    const firsts = own.filter((event) => byTime && event.first_t);
    const every = [...own, ...firsts.map((event) => ({ ...event, t: event.first_t }))];
    const strokes = every.flatMap((event) => [
      [place(event), 0],
      [place(event), top],
      [null, null],
    ]);
    const text = every.flatMap((event) => Array(3).fill(wrapped(event.text)));
    return curve(strokes, { name: kind, yaxis: "y2", line: { color }, text, hoverinfo: "text" });
  });
  const entered = events.filter((event) =>
    ["drift", "context_started", "recalled"].includes(event.event),
  );
  // A label that reached past the newest point would stretch the axis.
  const key = byTime ? "t" : "row";
  const side = (event) => (2 * event[key] > errors[key][0] + errors[key].at(-1) ? "right" : "left");
  const annotations = entered
    .filter((event, i) => event.context && event.context !== entered[i - 1]?.context)
    .slice(-12)
    .map((event, i) => ({
      text: `context ${plain(event.name ?? event.context)}`,
      ...{
        x: place(event),
        xanchor: side(event),
        y: 1 - 0.09 * (i % 3),
        yanchor: "top",
        yref: "paper",
      },
      ...{ showarrow: false, font: { color: "#52606d" }, bgcolor: "#ffffffc0" },
    }));
  const shapes = pauses
    .filter(({ start }) => place(start) != null)
    .map(({ kind, start, end }) => ({
      ...{ type: "rect", x0: place(start), x1: place(end), yref: "paper", y0: 0, y1: 1 },
      ...{ fillcolor: PAUSES[kind], line: { width: 0 }, layer: "below" },
      ...{ name: kind, legendgroup: kind },
    }))
    .map((own, i, all) => ({
      ...own,
      showlegend: all.findIndex((o) => o.name === own.name) === i,
    }));
  const line = { name: "nMSE", mode: "lines+markers", marker: { size: 3 } };
  plot(target, [curve(errorLine(errors, place), line), ...marks], {
    xaxis: { ...(byTime ? { type: "date" } : { type: "linear", ...ROWS }), fixedrange: false },
    yaxis: errorAxis(errors.nmse, "nMSE"),
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    annotations,
    shapes,
    empty: NO_ROWS,
    uirevision: String(byTime),
  });
}

export function drawOutput(pair, residuals, trace, status, output) {
  const name = status.outputs[output];
  const series = (value) => trace.rows.map((row, i) => [row, value(i)]);
  const [measured, predicted] = ["measured", "predicted"].map(
    (key) => (i) => trace[key][i][output],
  );
  const [words, classes] = [trace.labels?.[output] ?? [], status.classes[name]];
  const tickvals = words.length ? [...words.keys()] : classes;
  const ticktext = (words.length ? words : classes)?.map(plain);
  const dots = { mode: "markers", marker: { size: 4, color: GREY } };
  const traces = [
    curve(series(measured), { name: "measured", ...dots }),
    curve(series(predicted), {
      name: "predicted",
      line: { color: INK, shape: classes ? "hvh" : "linear" },
    }),
  ];
  plot(pair, traces, { xaxis: ROWS, yaxis: classes ? { tickvals, ticktext } : {}, empty: NO_ROWS });

  const period = status.periods[name];
  const residual = (i) => {
    const error = measured(i) - predicted(i);
    return classes
      ? Number(error !== 0)
      : period
        ? error - period * Math.round(error / period)
        : error;
  };
  const verdicts = { tickvals: [0, 1], ticktext: ["right", "wrong"], range: [-0.5, 1.5] };
  plot(residuals, [curve(series(residual), { ...dots, marker: { size: 4, color: INK } })], {
    xaxis: ROWS,
    yaxis: classes ? verdicts : { zeroline: true },
    empty: NO_ROWS,
  });
}

export function drawPoses(target, { rows, errors }, outputs) {
  const dots = { mode: "markers", marker: { size: 5 }, line: {}, showlegend: true };
  const points = (k) => rows.map((row, i) => [row, errors[i][k]]);
  const traces = outputs.map((name, k) => curve(points(k), { name: plain(name), ...dots }));
  plot(target, traces, { xaxis: ROWS, yaxis: { zeroline: true }, empty: "it has no poses yet" });
}

export function drawSearch(target, searches) {
  const { evaluations, error } = searches.findLast((own) => own.error.length) ?? { error: [] };
  const points = error.map((best, i) => [evaluations[i], best]);
  plot(target, [curve(points, { mode: "lines+markers", line: { color: INK, shape: "hv" } })], {
    xaxis: { title: { text: "evaluations" }, rangemode: "tozero", tickformat: "d" },
    yaxis: errorAxis(error, "best error of the stage"),
    empty: "no search has reported its progress",
  });
}

/** Each line is the sum of the changes of one cause and channel. */
export function drawWear(target, wear) {
  const line = ({ name, points }) =>
    curve(
      points.map(([t, size]) => [localTime(t), size]),
      { name: plain(name), mode: "lines+markers", line: {}, showlegend: true },
    );
  plot(target, wear.map(line), { xaxis: { type: "date" }, yaxis: { zeroline: true } });
}
