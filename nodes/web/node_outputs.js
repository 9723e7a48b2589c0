// Access to `app.nodeOutputs`, the only store of run results. It follows workflow tabs, and unlike node properties
// it is not part of undo steps, saved workflows or PNG metadata.
import { app } from "../../scripts/app.js";

const SESSION_STORAGE_KEY = "UniSlider.nodeOutputs";

/** The outputs from before a page reload, by workflow, until that workflow is shown again. */
const unrestoredOutputs = new Map(JSON.parse(sessionStorage.getItem(SESSION_STORAGE_KEY)));

function getLocatorId(node) {
  return node.graph === node.graph.rootGraph ? String(node.id) : `${node.graph.id}:${node.id}`;
}

export function getWorkflowKey(workflow) {
  return JSON.stringify([workflow?.path, workflow?.activeState?.id]);
}

export function getNodeOutput(node) {
  return node.graph ? app.nodeOutputs[getLocatorId(node)] : undefined;
}

export function deleteNodeOutput(node) {
  if (node.graph) delete app.nodeOutputs[getLocatorId(node)];
}

/** Return the active workflow's node for an id of the server's, such as "12:5" for node 5 in subgraph node 12. */
export function findNodeByExecutionId(executionId) {
  const [rootId, ...innerIds] = String(executionId).split(":");
  return innerIds.reduce((node, id) => node?.subgraph?.getNodeById(id), app.rootGraph.getNodeById(rootId));
}

export function setNodeOutput(workflow, executionId, output) {
  if (workflow === app.extensionManager.workflow.activeWorkflow) {
    const node = findNodeByExecutionId(executionId);
    if (node) app.nodeOutputs[getLocatorId(node)] = output;
  } else if (workflow.changeTracker) {
    (workflow.changeTracker.nodeOutputs ??= {})[executionId] = output; // It is restored with the workflow's tab.
  }
}

/** Keep the sliders and page links of all open workflows across a page reload, which clears `app.nodeOutputs`. */
export function saveSessionOutputs() {
  const { openWorkflows, activeWorkflow } = app.extensionManager.workflow;
  const outputsByWorkflow = new Map(unrestoredOutputs);
  for (const workflow of openWorkflows) {
    const outputs = workflow === activeWorkflow ? app.nodeOutputs : workflow.changeTracker?.nodeOutputs;
    const entries = Object.entries(outputs ?? {}).filter(([, output]) => output?.unislider ?? output?.unislider_pages);
    if (entries.length) outputsByWorkflow.set(getWorkflowKey(workflow), Object.fromEntries(entries));
  }
  sessionStorage.setItem(SESSION_STORAGE_KEY, JSON.stringify([...outputsByWorkflow]));
}

export function restoreSessionOutputs() {
  const key = getWorkflowKey(app.extensionManager?.workflow.activeWorkflow);
  const outputs = unrestoredOutputs.get(key);
  if (!outputs) return;
  unrestoredOutputs.delete(key);
  for (const [locatorId, output] of Object.entries(outputs)) app.nodeOutputs[locatorId] ??= output;
}
