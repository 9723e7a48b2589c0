// A digest of everything in a workflow that a node's slider depends on.
// It reads the graph, because `graphToPrompt` has side effects: some widgets upload or capture an image in it.
import { api } from "../../scripts/api.js";
import { findWidget, listNodes } from "./node_widgets.js";

const IGNORED_WIDGET_NAMES = { UniSliderPick: ["value", "exact"] }; // The handle shows these without a run.

const fileVersionsByName = new Map();

/** Ask the server about each file that a list in the active workflow selects: it may have been replaced. */
export async function updateFileVersions() {
  const widgets = listNodes().flatMap((node) => node.widgets ?? []);
  const body = JSON.stringify(widgets.filter(({ type }) => type === "combo").map(({ value }) => String(value)));
  const response = await api.fetchApi("/unislider/file_versions", { method: "POST", body }).catch(() => null);
  for (const [name, versions] of response?.ok ? await response.json() : []) fileVersionsByName.set(name, versions);
}

function describeWidget(widget) {
  return [widget?.value, widget?.type === "combo" && fileVersionsByName.get(widget.value)];
}

/** `indexByNode` holds the nodes that are described already, so that a shared one is described once. */
function describeNode(node, indexByNode) {
  if (indexByNode.has(node)) return indexByNode.get(node);
  indexByNode.set(node, indexByNode.size);
  const linkedInputs = node.inputs.map((input, slot) => [input.name, node.getInputLink(slot)]).filter(([, link]) => link);
  const skippedNames = [...linkedInputs.map(([name]) => name), ...(IGNORED_WIDGET_NAMES[node.type] ?? [])];
  const widgets = (node.widgets ?? []).filter(
    ({ name, serialize, options }) => serialize !== false && options?.serialize !== false && !skippedNames.includes(name),
  );
  return [
    node.type,
    node.mode,
    widgets.map(describeWidget),
    linkedInputs.map(([name, link]) => [name, describeLink(node.graph, link, indexByNode)]),
  ];
}

function describeLink(graph, link, indexByNode) {
  if (link.originIsIoNode) {
    const hosts = listNodes().filter((node) => node.subgraph === graph);
    return hosts.map((host) => {
      const outerLink = host.graph.getLink(host.inputs[link.origin_slot].link); // Its `getInputLink` looks inward.
      if (outerLink) return describeLink(host.graph, outerLink, indexByNode);
      return describeWidget(findWidget(host, host.inputs[link.origin_slot].name));
    });
  }
  const origin = graph.getNodeById(link.origin_id);
  if (!origin) return null;
  if (origin.subgraph) {
    const innerLinks = origin.subgraph.outputs[link.origin_slot].getLinks();
    return [origin.mode, innerLinks.map((innerLink) => describeLink(origin.subgraph, innerLink, indexByNode))];
  }
  // A virtual node, such as Reroute or another pack's Get, passes a link on.
  const passedLink = origin.isVirtualNode && origin.getInputLink(link.origin_slot);
  if (passedLink) return describeLink(graph, passedLink, indexByNode);
  return [link.origin_slot, describeNode(origin, indexByNode)];
}

/** Return the 32-bit FNV-1a hash of the types, modes, widget values, files and links of `node` and its ancestors. */
export function computeInputDigest(node) {
  let hash = 0x811c9dc5;
  for (const character of JSON.stringify(describeNode(node, new Map()))) {
    hash = Math.imul(hash ^ character.codePointAt(0), 0x01000193);
  }
  return hash;
}
