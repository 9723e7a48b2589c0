// The scrubber on a node. Its frames come from the node's latest output, and its value from Pick's `value` input.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { createMounter } from "./app_mode.js";
import { getNodeOutput } from "./node_outputs.js";
import { addDomWidget, chainCallback, findWidget } from "./node_widgets.js";
import { getProgressUrl, isPreviewCurrent } from "./run_events.js";

const { createScrubber } = await import(api.apiURL("/unislider/scrubber.js"));

const PICK_NODE_TYPE = "UniSliderPick";
const MIN_HEIGHT = 340;
const DEFAULT_WIDTH = 360;

/** Return the enabled Pick nodes that read the first output of `node`, directly or through Reroute nodes. */
function findConnectedPickNodes(node) {
  return (node.getOutputNodes(0) ?? []).flatMap((target) => {
    if (target.type === "Reroute") return findConnectedPickNodes(target);
    return target.comfyClass === PICK_NODE_TYPE && target.mode === LiteGraph.ALWAYS ? [target] : [];
  });
}

function findPickNodes(node) {
  return node.comfyClass === PICK_NODE_TYPE ? [node] : findConnectedPickNodes(node);
}

/** A promoted subgraph input is a link too. */
function isInputLinked(node, name) {
  return node.isInputConnected(node.findInputSlot(name));
}

/** Return the function that gives the content of a JSON file in `temp`, or null until it is loaded. */
function createFileLoader(onLoad) {
  let file = {};
  return (name) => {
    if (!name) return null;
    if (name !== file.name) {
      const requestedFile = (file = { name, content: null });
      api.fetchApi(`/view?${new URLSearchParams({ filename: name, type: "temp" })}`).then(async (response) => {
        if (response.ok) requestedFile.content = await response.json(); // A restart of ComfyUI clears `temp`.
        onLoad();
      });
    }
    return file.content;
  };
}

/** Return the part of the scrubber's state that `pickNode` determines, for the slider in the output `record`. */
function getPickState(pickNode, record, loadFrame) {
  const { picked, preview } = getNodeOutput(pickNode)?.unislider?.at(-1) ?? {};
  // Only the server knows the value of a linked input, so the output's record of it is used.
  const getInputValue = (name) =>
    picked && isInputLinked(pickNode, name) ? picked[name] : findWidget(pickNode, name).value;
  const value = getInputValue("value");
  const exact = getInputValue("exact");
  const isPicked = preview === record.preview && picked?.value === value && picked.exact === exact;
  return {
    value,
    isLocked: isInputLinked(pickNode, "value"),
    isApproximate: Boolean(exact && record.has_model && !isPicked && value > 0 && value < 1),
    renderedUrl: isPicked ? loadFrame(picked.frame) : null,
  };
}

function getHandleHint(pickNodes) {
  if (pickNodes.length === 0) return "Preview only: connect Pick to output a frame.";
  if (pickNodes.length > 1) return "Preview only: each Pick has its own handle.";
  if (isInputLinked(pickNodes[0], "value")) return "The value is linked: change it at its source, and queue.";
  return null;
}

function captureUndoStep() {
  app.extensionManager.workflow.activeWorkflow?.changeTracker?.captureCanvasState();
}

/** Add the widget to `node`, and return the function that redraws it. `scheduleRefresh` redraws all nodes. */
export function addScrubberWidget(node, scheduleRefresh) {
  const scrubber = createScrubber({
    placeholder: "Run to preview",
    onInput(value) {
      const pickNodes = findPickNodes(node);
      if (pickNodes.length !== 1) return;
      findWidget(pickNodes[0], "value").value = Number(value.toFixed(2));
      node.graph.setDirtyCanvas(true);
      scheduleRefresh();
    },
    onCommit: captureUndoStep,
  });
  const loadPreview = createFileLoader(scheduleRefresh);
  const loadFrame = createFileLoader(scheduleRefresh);
  const container = document.createElement("div");
  addDomWidget(node, "scrubber", container, { getMinHeight: () => MIN_HEIGHT }).label = "slider";
  const mountScrubber = createMounter(container, scrubber.element);
  chainCallback(node, "onRemoved", () => scrubber.element.remove());
  node.setSize([Math.max(node.size[0], DEFAULT_WIDTH), node.computeSize()[1]]);
  for (const name of ["value", "exact"]) {
    const widget = findWidget(node, name);
    if (widget) chainCallback(widget, "callback", scheduleRefresh);
  }
  // Stored workflows may hold an earlier run's frames in this property, which would be copied into every PNG.
  chainCallback(node, "onConfigure", () => delete node.properties.unislider_shown);

  return function refresh() {
    mountScrubber();
    const results = getNodeOutput(node)?.unislider ?? []; // One for each element of a list input.
    const record = results.at(-1) ?? {};
    const preview = loadPreview(record.preview);
    const pickNodes = findPickNodes(node);
    const hints = [getHandleHint(pickNodes), results.length > 1 && `This is the last of ${results.length} results.`];
    const isStale = Boolean(preview) && !isPreviewCurrent(node, record.preview);
    scrubber.setState({
      preview,
      messages: preview ? [...hints.filter(Boolean), ...record.warnings] : [],
      progressUrl: getProgressUrl(node),
      isLocked: false,
      isApproximate: false,
      renderedUrl: null,
      ...(pickNodes.length === 1 && getPickState(pickNodes[0], record, loadFrame)),
      isStale,
      ...(isStale && { renderedUrl: null }),
    });
  };
}
