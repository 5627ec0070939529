// The table at the top: how each mapping is, and since when.

import { badge, element, fill, short, time } from "./text.js";

const MOST = 6; // outputs whose error is listed

function errors({ rms_error: byOutput, classes }) {
  const spelt = Object.entries(byOutput ?? {}).map(([name, error]) =>
    Object.hasOwn(classes, name)
      ? `${name} ${short(100 * error ** 2)}% wrong`
      : `${name} ±${short(error)}`,
  );
  const more = spelt.length > MOST ? [`and ${spelt.length - MOST} more`] : [];
  return [...spelt.slice(0, MOST), ...more].join(", ") || "–";
}

/** `gone` is the condition and its start if the figures are no longer current. */
export function showOverview(mappings, gone) {
  const rows = Object.entries(mappings).map(([name, status]) => [
    element("a", { href: `#mapping-${name}` }, name),
    badge((gone ?? status).condition),
    time((gone ?? status).since),
    gone ? "–" : errors(status),
    gone ? "" : status.remarks.join("; "),
  ]);
  const head = ["mapping", "state", "since", "recent error (rms, in your units)", "remarks"];
  fill(document.getElementById("overview"), head, rows);
}
