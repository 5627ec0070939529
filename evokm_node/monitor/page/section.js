// One mapping's part of the page.

import { Actions } from "./actions.js";
import { drawBody } from "./body.js";
import { drawErrors, drawOutput, drawPoses, drawSearch, drawWear } from "./charts.js";
import { badge, duration, element, fill, short, show, time, times, total } from "./text.js";

function figures(status) {
  const serving = {
    version: status.version,
    "predictions / s": Math.round(status.prediction_rate),
    "round trip": status.latency == null ? "–" : `${(1000 * status.latency).toFixed(2)} ms`,
  };
  if (status.follows) return serving;
  return {
    ...serving,
    nMSE: short(status.nmse),
    "rows / s": Math.round(status.row_rate),
    "rows rejected": total(status.rejected),
    "rows dropped": total(status.dropped),
    "lost / unpaired": `${status.lost} / ${total(status.pairing.unmatched)}`,
    drifts: status.drifts,
    contacts: status.contacts,
    "sensor faults": status.faults,
  };
}

/** The first line answers the question, and the others add to it. */
function answer([question, lines]) {
  const coded = (text) =>
    text.split(/`(evokm [a-z ]+)`/).map((own, i) => (i % 2 ? element("code", {}, own) : own));
  const line = ({ text, t }) => element("p", {}, ...coded(text), ...(t ? [" ", time(t)] : []));
  return element("div", { className: "card" }, element("h3", {}, question), ...lines.map(line));
}

const sentence = ({ text, revised }) =>
  revised ? element("span", {}, element("s", {}, text), " (revised later)") : text;

export class Section {
  constructor(name, status, open) {
    this.root = document.querySelector("template").content.firstElementChild.cloneNode(true);
    Object.assign(this.root, { id: `mapping-${name}`, open });
    Object.assign(this, { name, status, actions: new Actions(name, this.part(".answer")) });
    this.part("h2").textContent = name;
    this.part(".output").append(...status.outputs.map((output) => element("option", {}, output)));
    for (const own of this.root.querySelectorAll(".learns")) own.hidden = Boolean(status.follows);
    this.part(".rollback").disabled = this.part(".worn").hidden = true;
    this.part(".posed").hidden = true;
    this.part(".retrain").onclick = () => this.actions.retrain(this.status);
    this.part(".unzoom").onclick = () =>
      Plotly.relayout(this.part(".errors"), { "xaxis.autorange": true });
    this.root.onclick = ({ target }) => {
      if (target.matches("button[value]")) this.actions.rollBack(this.status, Number(target.value));
    };
  }

  part(selector) {
    return this.root.querySelector(selector);
  }

  showStatus(status, gone) {
    this.status = status;
    badge((gone ?? status).condition, this.part(".state"));
    const figure = ([key, value]) =>
      element("div", {}, element("dt", {}, key), element("dd", {}, gone ? "–" : value));
    show(this.part(".figures"), Object.entries(figures(status)).map(figure));
    show(this.part(".answers"), Object.entries(gone ? {} : status.answers).map(answer));
    this.part(".figures").hidden = Boolean(gone) && !this.told;
    this.part(".retrain").disabled = Boolean(gone || status.pinned || !status.rows);
    if (!gone) return this.actions.update(status);
    this.part(".answer").textContent = "";
    for (const cell of this.root.querySelectorAll("td")) {
      if (cell.textContent === "serving") cell.textContent = "";
    }
    for (const button of this.root.querySelectorAll("button[value]")) button.disabled = true;
  }

  showStory({ events, body, wear, pauses, poses, errors, trace, searches, versions, contexts }) {
    this.told = true;
    this.part(".cards").hidden = false;
    const told = events.toReversed().map((event) => [times(event), sentence(event)]);
    fill(this.part(".events"), ["time", "event"], told);
    this.part(".chain").hidden = !body;
    if (body) drawBody(this.part(".body"), this.part(".findings"), body);
    if (!errors) return;

    this.part(".worn").hidden = !wear.length;
    if (wear.length) drawWear(this.part(".wear"), wear);
    this.part(".posed").hidden = !poses;
    if (poses) drawPoses(this.part(".poses"), poses, this.status.outputs);
    drawErrors(this.part(".errors"), errors, events, pauses, this.part(".axis").value === "t");
    this.part(".unzoom").hidden = this.part(".errors").layout.xaxis.autorange !== false;
    const output = this.part(".output").selectedIndex;
    drawOutput(this.part(".outputs"), this.part(".residuals"), trace, this.status, output);
    drawSearch(this.part(".search"), searches.searches);
    this.showVersions(versions);
    const remembered = contexts.contexts
      .toSorted((a, b) => b.serving - a.serving)
      .map((own) => [
        own.name ?? own.context,
        own.payload ? `${short(own.payload.mass)} kg` : "–",
        own.rows,
        this.status.poses ? "–" : duration(own.seconds), // separate poses measure no time
        own.serving ? "serving" : "",
      ]);
    fill(this.part(".contexts"), ["context", "payload", "rows", "in use for", ""], remembered);
  }

  showVersions({ promotions: every, previous }) {
    // A rollback cannot reach another context's versions.
    const { context, version } = this.status;
    const promotions = every.filter(
      (own) => own.version === version || [null, context].includes(own.context),
    );
    const textContent = previous ? `Roll back to version ${previous}` : "Roll back";
    Object.assign(this.part(".rollback"), { textContent, value: previous, disabled: !previous });
    const kinds = ([machine] = []) =>
      new Set(
        machine?.chain
          ? ["kinematic chain"]
          : machine?.kernel.match(/[a-z_]+(?=\()/g)?.filter((k) => k !== "select"),
      );
    // A body's lists of numbers would fill the screen.
    const brief = ([machine] = []) => machine?.kernel.replace(/\[[^\]]{40,}\]/g, "[…]") ?? "";
    const rows = promotions
      .toReversed()
      .map((own) => [
        own.version,
        time(own.t),
        own.origin,
        element("span", { title: brief(own.new) }, [...kinds(own.new)].join(", ")),
        own.version === this.status.version
          ? "serving"
          : element("button", { value: own.version }, "Serve"),
      ]);
    fill(this.part(".versions"), ["version", "promoted", "reason", "kernel", ""], rows);
  }
}
