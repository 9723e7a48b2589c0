// The draggable slider of the exported pages and of the nodes.

const MARKUP = `
<style>
  :host {
    display: flex; flex-direction: column; gap: 4px; width: 100%; height: 100%; min-width: 0;
    contain: inline-size; font: 12px system-ui, sans-serif;
    --accent: #e08600; --thumb-size: 24px; --control-height: 32px;
    --muted: color-mix(in srgb, currentColor 35%, transparent);
    --surface: color-mix(in srgb, currentColor 8%, transparent);
  }
  @media (any-pointer: coarse) { :host { --thumb-size: 32px; --control-height: 44px; } }
  [hidden], small:empty { display: none !important; }
  .stage {
    position: relative; flex: 1; min-height: 140px; border-radius: 4px; background: var(--surface);
    overflow: hidden; user-select: none; touch-action: pan-y;
  }
  .stage.enabled { cursor: ew-resize; }
  .stage img, .stage p { position: absolute; inset: 0; width: 100%; height: 100%; margin: 0; object-fit: contain; }
  .stage p { display: grid; place-items: center; }
  .stage img:not(.visible) { visibility: hidden; }
  svg { flex: none; width: calc(100% - var(--thumb-size)); height: 28px; margin: 0 auto; }
  rect { fill: var(--muted); }
  rect.current { fill: var(--accent); }
  line { stroke: currentColor; stroke-dasharray: 3 3; vector-effect: non-scaling-stroke; }
  input {
    flex: none; width: 100%; height: var(--control-height); margin: 0; appearance: none; color: inherit;
    background: linear-gradient(var(--muted) 0 0) center / calc(100% - var(--thumb-size)) 4px no-repeat;
    cursor: ew-resize; touch-action: pan-y;
  }
  input:disabled { opacity: .4; cursor: default; }
  input::-webkit-slider-thumb {
    appearance: none; width: var(--thumb-size); height: var(--thumb-size); border-radius: 50%;
    background: var(--accent);
  }
  input::-moz-range-thumb {
    width: var(--thumb-size); height: var(--thumb-size); border: 0; border-radius: 50%; background: var(--accent);
  }
  .readout { display: flex; flex: none; gap: 8px; align-items: center; }
  output { flex: 1; min-width: 0; font-variant-numeric: tabular-nums; overflow-wrap: anywhere; }
  button {
    height: var(--control-height); padding: 0 10px; border: 1px solid var(--muted); border-radius: 4px;
    background: none; color: inherit; font: inherit; user-select: none; touch-action: none;
  }
  small { flex: none; max-height: 4.8em; overflow: auto; font-size: 11px; line-height: 1.2; overflow-wrap: anywhere; }
  a { color: inherit; }
</style>
<div class="stage"></div>
<svg viewBox="0 0 1 1" preserveAspectRatio="none" role="img">
  <title>Each bar is one step's share of the visible change. The dashed line is the even share.</title>
  <g></g>
  <line x1="0" x2="1"/>
</svg>
<input type="range" min="0" aria-label="value">
<div class="readout">
  <output></output>
  <button title="Hold to see the photo">Compare</button>
</div>
<small class="file">This is a preview. Full-size frame: <a target="_blank"></a></small>
<small class="notes"></small>`;

const CONTINUOUS_INTERVAL_COUNT = 100; // Pick's `value` widget has two decimals.
const DRAG_THRESHOLD_PIXELS = 3;
const SLIDER_KEY_PATTERN = /^(Arrow|Home$|End$|Page| $)/;

const INITIAL_STATE = {
  stops: [], // {url, value, progress, step?, strength?, blended?, file?}, evenly spaced in value
  notes: [],
  value: 0.5,
  isContinuous: false, // values between stops can be selected, and are previewed by a cross-fade
  isLocked: false, // the user cannot change `value`
  renderedFrame: null, // the frame of `value`, shaped like a stop; it replaces the nearest stop or the cross-fade
  progressUrl: null, // the latest render of a run in progress; it replaces every frame
};

/** Return each step as a share of their sum, from `step` or else `progress`. Unmeasured steps are all 0. */
function computeStepShares(stops) {
  const steps = stops.slice(1).map((stop, index) => stop.step ?? Math.abs(stop.progress - stops[index].progress));
  const total = steps.reduce((sum, step) => sum + step, 0) || 1;
  return steps.map((step) => step / total);
}

/** Return the frames that represent `value`, as [frame, opacity] pairs from bottom to top. */
function selectLayers({ stops, value, isContinuous, renderedFrame }) {
  if (renderedFrame) return [[renderedFrame, 1]];
  const position = value * (stops.length - 1);
  const nearestStop = stops[Math.floor(position + 0.5)]; // The same expression as in `Slider.find_nearest_stop`.
  if (!isContinuous || Math.abs(nearestStop.value - value) < 1e-6) return [[nearestStop, 1]];
  const lowerIndex = Math.floor(position);
  return [
    [stops[lowerIndex], 1],
    [stops[lowerIndex + 1], position - lowerIndex],
  ];
}

function formatReadout(frame, stepShare) {
  const parts = [`value\u00a0${frame.value.toFixed(2)}`];
  if (stepShare) parts.push(`step\u00a0${Math.round(100 * stepShare)}%`);
  if (frame.blended) parts.push("cross-faded");
  else if (frame.strength !== undefined) parts.push(`strength\u00a0${frame.strength.toFixed(2)}`);
  return parts.join(" · ");
}

function drawStepGraph(graph, stepShares, currentIndex) {
  const evenShare = 1 / stepShares.length;
  const maxShare = Math.max(2 * evenShare, ...stepShares);
  const bars = stepShares.map((share, index) => {
    const bar = document.createElementNS(graph.namespaceURI, "rect");
    const height = share / maxShare;
    const geometry = { x: (index + 0.06) * evenShare, y: 1 - height, width: 0.88 * evenShare, height };
    for (const [name, value] of Object.entries(geometry)) bar.setAttribute(name, value);
    bar.classList.toggle("current", index === currentIndex);
    return bar;
  });
  graph.querySelector("g").replaceChildren(...bars);
  for (const name of ["y1", "y2"]) graph.querySelector("line").setAttribute(name, 1 - evenShare / maxShare);
}

/**
 * Create a scrubber, and return its `element` and `setState(changes)`, which takes fields of `INITIAL_STATE`.
 *
 * `onInput(value)` is called while the user changes the value, `onCommit()` when the change ends, and `onError()`
 * when a frame fails to load. `placeholder` is the text shown while there are no stops.
 */
export function createScrubber({ onInput, onCommit, onError, placeholder = "" } = {}) {
  const element = document.createElement("div");
  const root = element.attachShadow({ mode: "open" });
  root.innerHTML = MARKUP;
  const stage = root.querySelector(".stage");
  const graph = root.querySelector("svg");
  const handle = root.querySelector("input");
  const readout = root.querySelector("output");
  const compareButton = root.querySelector("button");
  const fileLink = root.querySelector("a");
  const placeholderElement = Object.assign(document.createElement("p"), { textContent: placeholder });

  const state = { ...INITIAL_STATE };
  let imagesByUrl = new Map();
  let isComparing = false;

  /** Keep one image element for each of `urls`, so that scrubbing never waits for a download. */
  function loadImages(urls) {
    if (urls.length === imagesByUrl.size && urls.every((url) => imagesByUrl.has(url)) && stage.firstChild) return;
    imagesByUrl = new Map(urls.map((url) => [url, imagesByUrl.get(url) ?? createImage(url)]));
    stage.replaceChildren(...(urls.length ? imagesByUrl.values() : [placeholderElement]));
  }

  function createImage(url) {
    const image = Object.assign(new Image(), { src: url, alt: "", draggable: false });
    image.addEventListener("error", () => imagesByUrl.has(url) && onError?.());
    return image;
  }

  function showLayers(layers) {
    const opacityByUrl = new Map(layers.map(([frame, opacity]) => [frame.url, opacity]));
    for (const [url, image] of imagesByUrl) {
      image.classList.toggle("visible", opacityByUrl.has(url));
      image.style.opacity = opacityByUrl.get(url) ?? "";
    }
  }

  function render() {
    const { stops, renderedFrame, progressUrl } = state;
    const hasStops = stops.length > 0;
    loadImages([...new Set([...stops.map((stop) => stop.url), renderedFrame?.url, progressUrl].filter(Boolean))]);
    const layers = hasStops ? selectLayers(state) : [];
    if (progressUrl) showLayers([[{ url: progressUrl }, 1]]);
    else showLayers(isComparing && hasStops ? [[stops[0], 1]] : layers);

    handle.disabled = !hasStops || state.isLocked;
    compareButton.disabled = !hasStops;
    stage.classList.toggle("enabled", !handle.disabled);
    graph.style.visibility = computeStepShares(stops).some(Boolean) ? "" : "hidden";
    root.querySelector(".notes").textContent = state.notes.join(" ");
    const file = layers[0]?.[0].file;
    fileLink.parentElement.hidden = !file;
    if (file) Object.assign(fileLink, { href: file, textContent: file });
    readout.textContent = progressUrl ? "rendering" : "";
    if (hasStops) renderControls(layers);
  }

  function renderControls(layers) {
    const { stops } = state;
    const [[frame]] = layers;
    const isCrossfade = layers.length > 1;
    const value = isCrossfade ? state.value : frame.value;
    const stepShares = computeStepShares(stops);
    const stepIndex = Math.ceil(value * stepShares.length - 1e-6) - 1; // The step that ends at or after `value`.
    handle.max = state.isContinuous ? CONTINUOUS_INTERVAL_COUNT : stepShares.length;
    handle.value = Math.round(value * handle.max);
    handle.ariaValueText = value.toFixed(2);
    drawStepGraph(graph, stepShares, stepIndex);
    readout.textContent ||= isCrossfade
      ? `value\u00a0${value.toFixed(2)} · approximate until queued`
      : formatReadout(frame, stops.some((stop) => stop.url === frame.url) ? stepShares[stepIndex] : undefined);
  }

  function setState(changes) {
    Object.assign(state, changes);
    state.value = Math.min(1, Math.max(0, state.value));
    render();
  }

  function applyHandleValue() {
    const value = handle.value / handle.max;
    setState({ value, renderedFrame: null });
    onInput?.(value);
  }

  function setComparing(value) {
    isComparing = value;
    render();
  }

  handle.addEventListener("input", applyHandleValue);
  handle.addEventListener("change", () => onCommit?.());

  let dragStartX = null;
  let isDragging = false;
  stage.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || handle.disabled) return;
    dragStartX = event.clientX;
    stage.setPointerCapture(event.pointerId);
  });
  stage.addEventListener("pointermove", (event) => {
    if (dragStartX === null) return;
    isDragging ||= Math.abs(event.clientX - dragStartX) > DRAG_THRESHOLD_PIXELS; // A click keeps the value.
    if (!isDragging) return;
    const { left, width } = stage.getBoundingClientRect();
    handle.value = Math.round(((event.clientX - left) / width) * handle.max);
    applyHandleValue();
  });
  stage.addEventListener("lostpointercapture", () => {
    if (isDragging) onCommit?.();
    dragStartX = null;
    isDragging = false;
    handle.focus({ preventScroll: true });
  });

  compareButton.addEventListener("pointerdown", () => setComparing(true));
  compareButton.addEventListener("keydown", (event) => [" ", "Enter"].includes(event.key) && setComparing(true));
  for (const type of ["pointerup", "pointerleave", "keyup", "blur"]) {
    compareButton.addEventListener(type, () => setComparing(false));
  }
  // In ComfyUI these keys would also move the node or pan the canvas.
  element.addEventListener("keydown", (event) => SLIDER_KEY_PATTERN.test(event.key) && event.stopPropagation());

  render();
  return { element, setState };
}
