// The sketch of a body, with the joints that a finding concerns.

import { curve, GREY, INK, plain, plot } from "./plot.js";
import { element, show } from "./text.js";

const GAP = [null, null];

export function drawBody(target, list, { joints, caption, marks }) {
  const points = joints.map((joint) => joint.point);
  const extent = (values) => Math.max(...values) - Math.min(...values);
  const reach = 0.1 * (Math.max(...[0, 1].map((k) => extent(points.map((own) => own[k])))) || 1);
  const along = ({ point, axis }, side) => point.map((value, k) => value + side * reach * axis[k]);
  const strokes = (slides) =>
    joints.flatMap((own) => (own.slides === slides ? [along(own, -1), along(own, 1), GAP] : []));
  const links = joints.flatMap((own) => (own.first ? [GAP, own.point] : [own.point]));
  // Joints that lie at one point share a label.
  const near = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]) < reach / 2;
  const text = joints.map((joint) => {
    const here = joints.filter((other) => near(joint.point, other.point));
    return here[0] === joint ? here.map((own) => own.label).join(", ") : "";
  });
  const dots = {
    ...{ mode: "markers+text", text, textposition: "top right", cliponaxis: false },
    ...{ hovertext: joints.map((joint) => plain(joint.name)), hoverinfo: "text" },
    marker: {
      size: 9,
      color: INK,
      symbol: joints.map((own) => (own.end ? "square" : own.mimic ? "diamond" : "circle")),
    },
  };
  const rings = { mode: "markers", marker: { size: 22, color: "#b4232340" }, cliponaxis: false };
  const ringed = marks.map((mark) => points[mark.joint]);
  const traces = [
    curve(links, { line: { color: GREY, width: 6 }, showlegend: false, hoverinfo: "skip" }),
    curve(strokes(false), { name: "turns about", line: { color: "#e09f3e" }, hoverinfo: "skip" }),
    curve(strokes(true), { name: "slides along", line: { color: "#5a9367" }, hoverinfo: "skip" }),
    curve(ringed, { ...rings, showlegend: false, hoverinfo: "skip" }),
    curve(points, { ...dots, showlegend: false }),
  ];
  const corner = { xref: "paper", yref: "paper", x: 0, y: 1, yanchor: "bottom", showarrow: false };
  plot(target, traces, {
    xaxis: { visible: false },
    yaxis: { visible: false, scaleanchor: "x" },
    margin: { l: 10, r: 40, t: 24, b: 10 },
    annotations: [{ text: caption, ...corner }],
  });
  // The findings stand below the plot, where no length of a name can shrink it.
  const finding = ({ joint, text }) =>
    element("li", {}, element("b", {}, joints[joint].label), " ", text);
  show(list, marks.map(finding));
}
