// Polls the monitor, and keeps a section for each mapping that the node has now.

import { showOverview } from "./overview.js";
import { Section } from "./section.js";
import { dated } from "./text.js";

const OPEN = 4; // sections that start unfolded; a folded one costs the node nothing
const sections = new Map();
let state = { node: "", mappings: {} };

const get = (address) =>
  fetch(address)
    .then((reply) => reply.json())
    .catch(() => null);
const shape = (status) => JSON.stringify(status && [status.outputs, status.follows]);

function arrange(mappings) {
  for (const [name, section] of sections) {
    if (shape(mappings[name]) !== shape(section.status)) {
      section.root.remove();
      sections.delete(name);
    }
  }
  for (const [name, status] of Object.entries(mappings)) {
    if (sections.has(name)) continue;
    sections.set(name, new Section(name, status, sections.size < OPEN));
    document.querySelector("main").append(sections.get(name).root);
  }
}

function trouble(heard) {
  if (!heard)
    return { condition: "unknown", text: "The monitor has stopped, so nothing here is current." };
  if (!state.down_since) return null;
  const text = `${state.node} is down: it has not answered since ${dated(state.down_since)}.`;
  return { condition: "down", since: state.down_since, text };
}

async function refresh() {
  const heard = await get("state");
  state = heard ?? state;
  const gone = trouble(heard);
  document.getElementById("node").textContent = `evokm · ${state.node}`;
  document.getElementById("problem").textContent = gone?.text ?? "";
  document.title = `${gone ? `${gone.condition} · ` : ""}evokm · ${state.node}`;
  document.body.classList.toggle("down", Boolean(gone));
  showOverview(state.mappings, gone);
  arrange(state.mappings);
  for (const [name, section] of sections) section.showStatus(state.mappings[name], gone);
  for (const [name, section] of gone ? [] : sections) {
    const story = section.root.open && (await get(`story/${encodeURIComponent(name)}`));
    if (story) section.showStory(story);
  }
}

const poll = () => refresh().finally(() => setTimeout(poll, 500));
document.getElementById("overview").onclick = ({ target }) => {
  if (target.matches("a")) sections.get(target.textContent).root.open = true;
};
poll();
