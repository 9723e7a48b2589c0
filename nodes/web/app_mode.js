// App mode lists widgets in a narrow side panel. A scrubber that it lists is shown in the centre panel instead.

const WIDGET_ITEM_SELECTOR = "[data-testid=app-mode-widget-item]";
const CENTRE_PANEL_SELECTOR = "[data-testid=linear-center-panel]";
const CENTRE_STYLE = "order: -1; flex: 0 0 62%; box-sizing: border-box; padding: 60px 24px 0; color: var(--input-text)";
const HINT = "Run, drag the large handle, and run again to save that frame.";

/** Mount `element` in the widget's `container`, and return the function that moves it to suit the current mode. */
export function createMounter(container, element) {
  container.style.cssText += "display: grid; grid-template: minmax(0, 1fr) / minmax(0, 1fr); font-size: 13px";
  container.append(element);
  return function mountElement() {
    const isListed = container.isConnected && container.closest(WIDGET_ITEM_SELECTOR);
    const parent = (isListed && document.querySelector(CENTRE_PANEL_SELECTOR)) || container;
    if (element.parentElement === parent) return;
    container.replaceChildren(parent === container ? "" : HINT);
    element.style.cssText = parent === container ? "" : CENTRE_STYLE;
    parent.append(element);
  };
}
