// Assigns the server's events to the workflow and the inputs that were queued. Node ids repeat across workflows.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { computeInputDigest } from "./input_digest.js";
import { findNodeByExecutionId, getWorkflowKey, setNodeOutput } from "./node_outputs.js";

const PROGRESS_END_EVENTS = ["executed", "execution_error", "execution_interrupted", "reconnecting"];
const RUN_END_EVENTS = ["execution_success", "execution_error", "execution_interrupted"];
const SESSION_STORAGE_KEY = "UniSlider.runs";
const MAX_STORED_RECORD_COUNT = 200;

const stored = JSON.parse(sessionStorage.getItem(SESSION_STORAGE_KEY));
/** The unfinished runs by prompt id: {workflowKey, digests by execution id, isRestored}. */
const runs = new Map(stored?.runs.map(([promptId, run]) => [promptId, { ...run, isRestored: true }]));
/** A key for each preview file and the digest of inputs that gave it. */
const previewOrigins = new Set(stored?.previewOrigins);
let progressFrame = null; // {prompt_id, node, url}, the latest render of the running node

function getActiveWorkflow() {
  return app.extensionManager.workflow.activeWorkflow;
}

function isRunOfActiveWorkflow(run) {
  return run?.workflowKey === getWorkflowKey(getActiveWorkflow());
}

/** Return the URL of the latest render if `node`, of the active workflow, is running, and otherwise null. */
export function getProgressUrl(node) {
  const isActiveRun = progressFrame && isRunOfActiveWorkflow(runs.get(progressFrame.prompt_id));
  return isActiveRun && findNodeByExecutionId(progressFrame.node) === node ? progressFrame.url : null;
}

/** Return whether a run with the present inputs of `node` gave the preview file `previewName`. */
export function isPreviewCurrent(node, previewName) {
  return previewOrigins.has(`${previewName} ${computeInputDigest(node)}`);
}

function recordPreviewOrigin(run, executionId, output) {
  const previewName = output?.unislider?.at(-1).preview;
  if (run && previewName) previewOrigins.add(`${previewName} ${run.digests[executionId]}`);
}

/** Show the outputs of the active workflow's runs that were queued before a page reload and have ended since. */
export async function restoreRunOutputs() {
  for (const [promptId, run] of [...runs]) {
    if (!run.isRestored || !isRunOfActiveWorkflow(run)) continue;
    const history = await (await api.fetchApi(`/history/${promptId}`)).json();
    if (!history[promptId] || !isRunOfActiveWorkflow(run) || !runs.delete(promptId)) continue;
    for (const [executionId, output] of Object.entries(history[promptId].outputs)) {
      recordPreviewOrigin(run, executionId, output);
      setNodeOutput(getActiveWorkflow(), executionId, output);
    }
  }
}

function saveSessionRuns() {
  const getLatest = (records) => [...records].slice(-MAX_STORED_RECORD_COUNT);
  const content = { runs: getLatest(runs), previewOrigins: getLatest(previewOrigins) };
  sessionStorage.setItem(SESSION_STORAGE_KEY, JSON.stringify(content));
}

/** Call `onChange` whenever a progress frame or a node's output changes. */
export function trackRuns(onChange) {
  const setProgressFrame = (frame) => {
    progressFrame = frame;
    onChange();
  };
  api.addEventListener("unislider.progress", ({ detail }) => setProgressFrame(detail));
  for (const type of PROGRESS_END_EVENTS) api.addEventListener(type, () => setProgressFrame(null));
  api.addEventListener("executed", ({ detail }) => {
    recordPreviewOrigin(runs.get(detail.prompt_id), detail.display_node ?? detail.node, detail.output);
  });
  for (const type of RUN_END_EVENTS) {
    api.addEventListener(type, ({ detail }) => runs.get(detail.prompt_id)?.isRestored || runs.delete(detail.prompt_id));
  }
  api.addEventListener("status", () => restoreRunOutputs().finally(onChange));
  window.addEventListener("pagehide", saveSessionRuns);

  const queuePrompt = api.queuePrompt;
  api.queuePrompt = function (...args) {
    const sendRequest = () => queuePrompt.apply(this, args);
    const prompt = args[1]?.output ?? {};
    const executionIds = Object.keys(prompt).filter((id) => prompt[id].class_type?.startsWith("UniSlider"));
    return executionIds.length ? queueRun(sendRequest, executionIds).finally(onChange) : sendRequest();
  };
}

/**
 * Await `sendRequest()`, record the run, and store the outputs that arrived before its response.
 *
 * Front end 1.62 discards those, because it does not know their prompt id yet. A cached slider and Pick are that fast.
 */
async function queueRun(sendRequest, executionIds) {
  const workflow = getActiveWorkflow();
  const nodes = executionIds.map((id) => [id, findNodeByExecutionId(id)]).filter(([, node]) => node);
  const digests = Object.fromEntries(nodes.map(([id, node]) => [id, computeInputDigest(node)]));
  const run = { workflowKey: getWorkflowKey(workflow), digests };
  const earlyEvents = [];
  const recordEvent = (event) => earlyEvents.push(event);
  const eventTypes = ["executed", ...RUN_END_EVENTS];
  for (const type of eventTypes) api.addEventListener(type, recordEvent);
  try {
    const response = await sendRequest();
    if (!workflow) return response;
    runs.set(response.prompt_id, run);
    for (const { type, detail } of earlyEvents.filter(({ detail }) => detail.prompt_id === response.prompt_id)) {
      if (type !== "executed") runs.delete(response.prompt_id);
      if (!detail.output) continue;
      recordPreviewOrigin(run, detail.display_node ?? detail.node, detail.output);
      setNodeOutput(workflow, detail.display_node ?? detail.node, detail.output);
    }
    return response;
  } finally {
    for (const type of eventTypes) api.removeEventListener(type, recordEvent);
  }
}
