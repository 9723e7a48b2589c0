// Access to `app.nodeOutputs`. It follows workflow tabs, and unlike node properties it is not part of undo steps,
// saved workflows or PNG metadata.
import { app } from "../../scripts/app.js";

function getLocatorId(node) {
  return node.graph === node.graph.rootGraph ? String(node.id) : `${node.graph.id}:${node.id}`;
}

export function getNodeOutput(node) {
  return node.graph ? app.nodeOutputs[getLocatorId(node)] : undefined;
}

/** Return the active workflow's node for an id of the server's, such as "12:5" for node 5 in subgraph node 12. */
export function findNodeByExecutionId(executionId) {
  const [rootId, ...innerIds] = String(executionId).split(":");
  return innerIds.reduce((node, id) => node?.subgraph?.getNodeById(id), app.rootGraph.getNodeById(rootId));
}

/** An equal output is left in place, because the front end would load its images again. */
export function setNodeOutput(executionId, output) {
  const node = findNodeByExecutionId(executionId);
  if (!node || JSON.stringify(getNodeOutput(node)) === JSON.stringify(output)) return;
  app.nodeOutputs[getLocatorId(node)] = output;
}
