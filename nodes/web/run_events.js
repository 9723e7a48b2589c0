// Assigns the server's events to the workflow and the inputs that were queued. Node ids repeat across workflows.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { computeInputDigest, updateFileVersions } from "./input_digest.js";
import { findNodeByExecutionId, setNodeOutput } from "./node_outputs.js";

const PROGRESS_END_EVENTS = ["executed", "execution_error", "execution_interrupted", "reconnecting"];
const SESSION_STORAGE_KEY = "UniSlider.queuedRuns";
const MAX_STORED_RUN_COUNT = 200;
const FILE_POLL_INTERVAL_MS = 2000;

/** Each run's {promptId, workflowKey, digests, outputs, isSynchronized}. Digests and outputs are by execution id. */
const runs = JSON.parse(sessionStorage.getItem(SESSION_STORAGE_KEY)) ?? [];
let progressFrame = null; // {prompt_id, node, url}, the latest render of the running node

function getWorkflowKey(workflow = app.extensionManager.workflow.activeWorkflow) {
  return JSON.stringify([workflow?.path, workflow?.activeState?.id]);
}

function listActiveWorkflowRuns() {
  const activeKey = getWorkflowKey();
  return runs.filter(({ workflowKey }) => workflowKey === activeKey);
}

/** Return the URL of the latest render if `node`, of the active workflow, is running, and otherwise null. */
export function getProgressUrl(node) {
  const isActiveRun = listActiveWorkflowRuns().some(({ promptId }) => promptId === progressFrame?.prompt_id);
  return isActiveRun && findNodeByExecutionId(progressFrame.node) === node ? progressFrame.url : null;
}

/** Return whether a run with the present inputs of `node` gave the preview file `previewName`. */
export function isPreviewCurrent(node, previewName) {
  const digest = computeInputDigest(node);
  return runs.some(({ digests, outputs }) =>
    Object.keys(digests).some((id) => digests[id] === digest && outputs[id]?.unislider?.at(-1).preview === previewName),
  );
}

/**
 * Show the outputs of the active workflow's finished runs, from the server's history.
 *
 * A page reload clears them. Front end 1.62 also discards those that arrive before the response with their prompt id,
 * and a cached slider and Pick are that fast.
 */
export async function synchronizeOutputs() {
  const pendingRuns = listActiveWorkflowRuns().filter((run) => !run.isSynchronized);
  if (!pendingRuns.length) return;
  await updateFileVersions();
  const fetchJson = async (route) => (await api.fetchApi(route)).json();
  const { jobs } = await fetchJson(`/jobs?status=completed,failed,cancelled&limit=${MAX_STORED_RUN_COUNT}`);
  const finishedRuns = pendingRuns.filter(({ promptId }) => jobs.some(({ id }) => id === promptId));
  for (const { promptId, outputs } of finishedRuns) {
    Object.assign(outputs, (await fetchJson(`/history/${promptId}`))[promptId]?.outputs);
  }
  if (finishedRuns[0]?.workflowKey !== getWorkflowKey()) return;
  for (const run of finishedRuns) run.isSynchronized = true;
  const latestOutputs = Object.assign({}, ...listActiveWorkflowRuns().map((run) => run.outputs));
  for (const [executionId, output] of Object.entries(latestOutputs)) setNodeOutput(executionId, output);
}

/** Record the runs that have a UniSlider node, and call `onChange` whenever a progress frame or an output changes. */
export function trackRuns(onChange) {
  const setProgressFrame = (frame) => {
    progressFrame = frame;
    onChange();
  };
  api.addEventListener("unislider.progress", ({ detail }) => setProgressFrame(detail));
  for (const type of PROGRESS_END_EVENTS) api.addEventListener(type, () => setProgressFrame(null));
  api.addEventListener("executed", ({ detail }) => {
    const run = runs.find(({ promptId }) => promptId === detail.prompt_id);
    if (run) run.outputs[detail.display_node] = detail.output;
  });
  api.addEventListener("status", () => synchronizeOutputs().finally(onChange));
  setInterval(() => listActiveWorkflowRuns().length && updateFileVersions(), FILE_POLL_INTERVAL_MS);
  window.addEventListener("pagehide", () => {
    const storedRuns = runs.slice(-MAX_STORED_RUN_COUNT).map((run) => ({ ...run, outputs: {}, isSynchronized: false }));
    sessionStorage.setItem(SESSION_STORAGE_KEY, JSON.stringify(storedRuns));
  });

  const queuePrompt = api.queuePrompt;
  api.queuePrompt = async function (...args) {
    const prompt = args[1]?.output ?? {};
    const executionIds = Object.keys(prompt).filter((id) => prompt[id].class_type?.startsWith("UniSlider"));
    if (!executionIds.length) return queuePrompt.apply(this, args);
    const { activeWorkflow } = app.extensionManager.workflow;
    const nodes = executionIds.map((id) => [id, findNodeByExecutionId(id)]).filter(([, node]) => node);
    await updateFileVersions();
    const digests = Object.fromEntries(nodes.map(([id, node]) => [id, computeInputDigest(node)]));
    const response = await queuePrompt.apply(this, args);
    const run = { promptId: response.prompt_id, digests, outputs: {} };
    // The key changes when the user saves the workflow under a name.
    Object.defineProperty(run, "workflowKey", { get: () => getWorkflowKey(activeWorkflow), enumerable: true });
    runs.push(run);
    synchronizeOutputs().finally(onChange);
    return response;
  };
}
