// Finding nodes and their widgets, and adding DOM widgets that work in the classic canvas and in the Vue nodes.
import { app } from "../../scripts/app.js";

/** Return the active workflow's nodes, with those in its subgraphs. */
export function listNodes() {
  return [app.rootGraph, ...app.rootGraph.subgraphs.values()].flatMap((graph) => graph.nodes);
}

export function findWidget(node, name) {
  return node.widgets?.find((widget) => widget.name === name);
}

/** Call `callback` after `object[methodName]`, which may be undefined. */
export function chainCallback(object, methodName, callback) {
  const original = object[methodName];
  object[methodName] = function (...args) {
    const result = original?.apply(this, args);
    callback(...args);
    return result;
  };
}

/** Add `element` as a widget that is neither saved nor queued. `options` are those of `addDOMWidget`. */
export function addDomWidget(node, name, element, options) {
  const className = `unislider-${name}`;
  element.classList.add(className);
  element.dataset.node = node.comfyClass;
  element.style.color = "var(--input-text)";
  const widget = node.addDOMWidget(name, className, element, { serialize: false, ...options });
  widget.serialize = false;
  forwardNavigationEvents(element);
  // The Vue nodes of front end 1.47 keep the element of the node that this one replaces, after undo or a tab switch.
  chainCallback(node, "onConfigure", () => {
    if (node.graph !== app.canvas.graph) return;
    document.querySelector(`[data-node-id="${CSS.escape(node.id)}"] .${className}`)?.replaceWith(element);
  });
  return widget;
}

/** Let the wheel zoom and the middle button pan the canvas over `element`, except over text that overflows. */
function forwardNavigationEvents(element) {
  element.addEventListener("wheel", (event) => {
    const [target] = event.composedPath();
    if (target.scrollHeight > target.clientHeight && getComputedStyle(target).overflowY === "auto") return;
    event.preventDefault();
    event.stopPropagation();
    app.canvas.canvas.dispatchEvent(new WheelEvent(event.type, event));
  });
  element.addEventListener("pointerdown", (event) => {
    if (event.button === 1) app.canvas.canvas.dispatchEvent(new PointerEvent(event.type, event));
  });
}
