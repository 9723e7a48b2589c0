// Adds the sliders that Save writes to Load's list, which the front end reads only when the page loads.
import { api } from "../../scripts/api.js";
import { findWidget } from "./node_widgets.js";

const savedDirectories = new Set();

export function trackSavedSliders() {
  api.addEventListener("executed", ({ detail }) => {
    for (const directory of detail.output?.unislider_directories ?? []) savedDirectories.add(directory);
  });
}

/** If `node` is a Load node, add the directories that its list lacks, and select one if none is selected. */
export function listSavedSliders(node) {
  const widget = node.comfyClass === "UniSliderLoad" && findWidget(node, "directory");
  if (!widget || [...savedDirectories].every((directory) => widget.options.values.includes(directory))) return;
  widget.options.values = [...new Set([...widget.options.values, ...savedDirectories])].sort();
  widget.value ||= widget.options.values[0];
  node.graph.setDirtyCanvas(true);
}
