// Adds the scrubber and the messages to the pack's nodes, and redraws them from the nodes' latest outputs.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { chainCallback, findWidget, listNodes } from "./node_widgets.js";
import { addMessageWidget } from "./message_widget.js";
import { synchronizeOutputs, trackRuns } from "./run_events.js";
import { listSavedSliders, trackSavedSliders } from "./saved_sliders.js";
import { addScrubberWidget } from "./scrubber_widget.js";

const WIDGET_FACTORIES = {
  UniSliderAdaptiveSlider: addScrubberWidget,
  UniSliderMorph: addScrubberWidget,
  UniSliderPick: addScrubberWidget,
  UniSliderLoad: addScrubberWidget,
  UniSliderEdit: addMessageWidget,
  UniSliderEditDirectory: addMessageWidget,
  UniSliderAnimate: addMessageWidget,
  UniSliderFrames: addMessageWidget,
  UniSliderGrid: addMessageWidget,
  UniSliderSave: addMessageWidget,
};

// No event reports every change of a widget, such as a keystroke, an upload or one that a script makes.
const REFRESH_INTERVAL_MS = 500;

const refreshFunctionByNode = new WeakMap();
let isRefreshScheduled = false;

/** Refresh the active workflow's widgets on the next animation frame, when a tab switch or an undo is complete. */
function scheduleRefresh() {
  if (isRefreshScheduled) return;
  isRefreshScheduled = true;
  requestAnimationFrame(() => {
    isRefreshScheduled = false;
    for (const node of listNodes()) {
      refreshFunctionByNode.get(node)?.();
      listSavedSliders(node);
    }
  });
}

/** Expand `%date:...%` and `%Node.widget%` at queue time. The front end does that for its own save nodes only. */
function enablePrefixReplacements(node) {
  const widget = findWidget(node, "folder_prefix");
  if (widget) widget.serializeValue = () => window.comfyAPI.utils.applyTextReplacements(app, widget.value);
}

const extension = {
  name: "UniSlider",
  setup() {
    api.addEventListener("graphChanged", scheduleRefresh);
    setInterval(scheduleRefresh, REFRESH_INTERVAL_MS);
    trackRuns(scheduleRefresh);
    trackSavedSliders();
  },
  nodeCreated(node) {
    const addWidget = WIDGET_FACTORIES[node.comfyClass];
    if (!addWidget) return;
    enablePrefixReplacements(node);
    refreshFunctionByNode.set(node, addWidget(node, scheduleRefresh));
    for (const name of ["onAdded", "onConfigure", "onConnectionsChange"]) {
      chainCallback(node, name, scheduleRefresh);
    }
  },
  onNodeOutputsUpdated: scheduleRefresh,
  afterLoadGraph() {
    synchronizeOutputs().finally(scheduleRefresh);
  },
};

// ComfyUI loads this file twice: under the pack's directory name, which the help pages need, and its project name.
if (!app.extensions.some(({ name }) => name === extension.name)) app.registerExtension(extension);
