// The text that a node reports after a run: its warnings, and the pages that Save wrote.
import { api } from "../../scripts/api.js";
import { getNodeOutput } from "./node_outputs.js";
import { addDomWidget } from "./node_widgets.js";

const HEIGHT = 60;

function createPageLink(route) {
  const link = Object.assign(document.createElement("a"), { href: api.apiURL(route), target: "_blank" });
  link.textContent = "Open the page";
  link.style.cssText = "color: inherit; text-decoration: underline; margin-left: .5em";
  return link;
}

/** Add the widget to `node`, and return the function that redraws it. */
export function addNotesWidget(node) {
  const element = document.createElement("div");
  element.style.cssText = `max-height: ${HEIGHT}px; overflow: auto; font: 11px system-ui, sans-serif;
    overflow-wrap: anywhere; white-space: pre-line`;
  addDomWidget(node, "notes", element, { getMinHeight: () => HEIGHT, getMaxHeight: () => HEIGHT });
  let displayedContent;

  return function refresh() {
    const { text = [], unislider_pages: pageRoutes = [] } = getNodeOutput(node) ?? {};
    const content = JSON.stringify([text, pageRoutes]);
    if (content === displayedContent) return; // Replacing a link between mousedown and mouseup would cancel its click.
    displayedContent = content;
    element.replaceChildren([...new Set(text)].join("\n"), ...pageRoutes.map(createPageLink));
  };
}
