// A mapping's charts.

import { curve, errorAxis, GREY, INK, plain, plot } from "./plot.js";
import { localTime } from "./text.js";

const NO_ROWS = "no rows have been scored yet";
const ROWS = { title: { text: "training row" } };
// The event, its colour, and how high its stroke is.
const MARKS = [
  ["drift", "#d1495b", 1],
  ["fault", "#7b2d8b", 1],
  ["contact", "#e09f3e", 0.6],
  ["promoted", "#5a9367", 0.08],
];

/** The points of the error's line, which is broken where no rows came for a long time. */
function errorLine({ row, t, nmse }, place) {
  const paces = t.map((now, i) => (i ? (now - t[i - 1]) / (row[i] - row[i - 1]) : 0));
  const usual = paces.toSorted((a, b) => a - b)[paces.length >> 1];
  return nmse.flatMap((error, i) => {
    const point = [place({ row: row[i], t: t[i] }), error];
    return paces[i] > 20 * usual && t[i] - t[i - 1] > 10 ? [[point[0], null], point] : [point];
  });
}

export function drawErrors(target, errors, events, byTime) {
  const place = (thing) => (byTime ? localTime(thing.t) : thing.row);
  const marks = MARKS.map(([kind, color, top]) => {
    const places = events.filter((event) => event.event === kind).map(place);
    const strokes = places.flatMap((x) => [
      [x, 0],
      [x, top],
      [null, null],
    ]);
    return curve(strokes, { name: kind, yaxis: "y2", line: { color }, hoverinfo: "x+name" });
  });
  const entered = events.filter((event) =>
    ["drift", "context_started", "recalled"].includes(event.event),
  );
  const annotations = entered
    .filter((event, i) => event.context && event.context !== entered[i - 1]?.context)
    .slice(-12)
    .map((event, i) => ({
      text: `context ${plain(event.context)}`,
      ...{ x: place(event), xanchor: "left", y: 1 - 0.09 * (i % 3), yanchor: "top", yref: "paper" },
      ...{ showarrow: false, font: { color: "#52606d" } },
    }));
  const line = { name: "nMSE", mode: "lines+markers", marker: { size: 3 } };
  plot(target, [curve(errorLine(errors, place), line), ...marks], {
    xaxis: { ...(byTime ? { type: "date" } : { type: "linear", ...ROWS }), fixedrange: false },
    yaxis: errorAxis(errors.nmse, "nMSE"),
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    annotations,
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

export function drawSearch(target, searches) {
  const { evaluations, error } = searches.findLast((own) => own.error.length) ?? { error: [] };
  const points = error.map((best, i) => [evaluations[i], best]);
  plot(target, [curve(points, { mode: "lines+markers", line: { color: INK, shape: "hv" } })], {
    xaxis: { title: { text: "evaluations" }, rangemode: "tozero", tickformat: "d" },
    yaxis: errorAxis(error, "best error of the stage"),
    empty: "there has been no search yet",
  });
}

export function drawBody(target, { points, axes, slides }) {
  const reach = 0.12 * (Math.max(...points.flat().map(Math.abs)) || 1);
  const along = (i, side) => points[i].map((value, k) => value + side * reach * axes[i][k]);
  const strokes = (sliding) =>
    points.flatMap((_, i) =>
      slides[i] === sliding ? [along(i, -1), along(i, 1), [null, null]] : [],
    );
  const links = { mode: "lines+markers+text", line: { color: GREY, width: 6 }, showlegend: false };
  const joints = { text: points.map((_, i) => i + 1), textposition: "top right" };
  const traces = [
    curve(points, { ...links, ...joints, marker: { size: 9, color: INK }, cliponaxis: false }),
    curve(strokes(false), { name: "turns about", line: { color: "#d1495b" } }),
    curve(strokes(true), { name: "slides along", line: { color: "#5a9367" } }),
  ];
  plot(target, traces, {
    xaxis: { visible: false },
    yaxis: { visible: false, scaleanchor: "x" },
    margin: { l: 10, r: 10, t: 24, b: 10 },
    hovermode: false,
  });
}
