// Assigns the server's events to the workflow that was queued. Node ids repeat across workflows.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { findNodeByExecutionId, setNodeOutput } from "./node_outputs.js";

const PROGRESS_END_EVENTS = ["executed", "execution_error", "execution_interrupted", "reconnecting"];

const promptIdsByWorkflow = new WeakMap();
let progressFrame = null; // {prompt_id, node, url}, the latest render of the running node

function getActiveWorkflow() {
  return app.extensionManager.workflow.activeWorkflow;
}

/** Return the URL of the latest render if `node`, of the active workflow, is running, and otherwise null. */
export function getProgressUrl(node) {
  const isActiveRun = progressFrame && promptIdsByWorkflow.get(getActiveWorkflow())?.has(progressFrame.prompt_id);
  return isActiveRun && findNodeByExecutionId(progressFrame.node) === node ? progressFrame.url : null;
}

/** Call `onChange` whenever a progress frame or a node's output changes. */
export function trackRuns(onChange) {
  const setProgressFrame = (frame) => {
    progressFrame = frame;
    onChange();
  };
  api.addEventListener("unislider.progress", ({ detail }) => setProgressFrame(detail));
  for (const type of PROGRESS_END_EVENTS) api.addEventListener(type, () => setProgressFrame(null));

  const queuePrompt = api.queuePrompt;
  api.queuePrompt = function (...args) {
    const sendRequest = () => queuePrompt.apply(this, args);
    const usesPack = Object.values(args[1]?.output ?? {}).some((node) => node.class_type?.startsWith("UniSlider"));
    return usesPack ? queueWithEarlyOutputs(sendRequest).finally(onChange) : sendRequest();
  };
}

/**
 * Await `sendRequest()`, and store the outputs that arrived before its response.
 *
 * Front end 1.62 discards those, because it does not know their prompt id yet. A cached slider and Pick are that fast.
 */
async function queueWithEarlyOutputs(sendRequest) {
  const workflow = getActiveWorkflow();
  const earlyEvents = [];
  const recordEvent = ({ detail }) => earlyEvents.push(detail);
  api.addEventListener("executed", recordEvent);
  try {
    const response = await sendRequest();
    if (!workflow) return response;
    promptIdsByWorkflow.set(workflow, (promptIdsByWorkflow.get(workflow) ?? new Set()).add(response.prompt_id));
    for (const event of earlyEvents) {
      if (event.prompt_id !== response.prompt_id || !event.output) continue;
      setNodeOutput(workflow, event.display_node ?? event.node, event.output);
    }
    return response;
  } finally {
    api.removeEventListener("executed", recordEvent);
  }
}
