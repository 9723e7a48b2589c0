// The text that a node reports after a run: its warnings, and the pages that Save wrote.
import { api } from "../../scripts/api.js";
import { getNodeOutput } from "./node_outputs.js";
import { addDomWidget } from "./node_widgets.js";

const MIN_HEIGHT = 20;
const MAX_HEIGHT = 400; // Longer text scrolls.
const WIDGET_MARGIN = 20;

function createPageLink(route) {
  const link = Object.assign(document.createElement("a"), { href: api.apiURL(route), target: "_blank" });
  link.textContent = "Open the page";
  link.style.cssText = "color: inherit; text-decoration: underline; margin-left: .5em";
  return link;
}

/** Add the widget to `node`, and return the function that redraws it. */
export function addMessageWidget(node) {
  const element = document.createElement("div");
  element.style.cssText = `max-height: ${MAX_HEIGHT}px; overflow: auto; font: 12px system-ui, sans-serif;
    overflow-wrap: anywhere; white-space: pre-line; user-select: text`;
  const textElement = element.appendChild(document.createElement("div"));
  let textHeight = MIN_HEIGHT;
  const getHeight = () => textHeight + WIDGET_MARGIN;
  addDomWidget(node, "notes", element, { getMinHeight: getHeight, getMaxHeight: getHeight });
  new ResizeObserver(() => {
    const height = Math.max(MIN_HEIGHT, Math.min(MAX_HEIGHT, textElement.offsetHeight + 1));
    if (!textElement.offsetWidth || height === textHeight) return; // It has no width while it is hidden.
    textHeight = height;
    node.expandToFitContent();
    node.graph?.setDirtyCanvas(true, true);
  }).observe(textElement);
  let displayedContent;

  return function refresh() {
    const { text = [], unislider_pages: pageRoutes = [] } = getNodeOutput(node) ?? {};
    const content = JSON.stringify([text, pageRoutes]);
    if (content === displayedContent) return; // Replacing a link between mousedown and mouseup would cancel its click.
    displayedContent = content;
    textElement.replaceChildren([...new Set(text)].join("\n"), ...pageRoutes.map(createPageLink));
  };
}
