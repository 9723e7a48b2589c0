// The draggable slider of the exported pages and of the nodes. It is served in one module with frame_renderer.js.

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
  [hidden], small:empty, p:empty { display: none !important; }
  .stage {
    position: relative; flex: 1; min-height: 140px; border-radius: 4px; background: var(--surface);
    overflow: hidden; user-select: none; touch-action: pan-y;
  }
  .stage.enabled { cursor: ew-resize; }
  .stage > * { position: absolute; inset: 0; width: 100%; height: 100%; margin: 0; object-fit: contain; }
  .stage p { display: grid; place-items: center; text-align: center; }
  .stage.stale canvas { opacity: .45; }
  .stage.stale p { height: auto; bottom: auto; padding: 8px 0; background: var(--accent); color: #000; }
  .track { flex: none; display: grid; }
  .steps, .marks { box-sizing: border-box; justify-self: center; pointer-events: none; }
  .steps, .marks { width: calc((100% - var(--thumb-size)) * var(--unit-share, .5)); }
  .steps { height: 20px; }
  rect { fill: var(--muted); }
  rect.current { fill: var(--accent); }
  line { stroke: currentColor; stroke-dasharray: 3 3; vector-effect: non-scaling-stroke; }
  .marks, input { grid-area: 2 / 1; align-self: center; }
  .marks {
    height: 16px; border: solid; border-width: 0 2px;
    background: linear-gradient(var(--muted) 0 0) center / 100% 6px no-repeat;
  }
  .marks span { position: relative; top: 21px; font-size: 10px; line-height: 1; float: left; margin: 0 -4px; }
  .marks span + span { float: right; }
  input {
    position: relative; width: 100%; height: var(--control-height); margin: 0; appearance: none; color: inherit;
    background: linear-gradient(var(--muted) 0 0) center / calc(100% - var(--thumb-size)) 2px no-repeat;
    cursor: ew-resize; touch-action: pan-y;
  }
  input:focus-visible { outline: none; }
  input:focus-visible::-webkit-slider-thumb { outline: 2px solid; }
  input:focus-visible::-moz-range-thumb { outline: 2px solid; }
  input:disabled { opacity: .4; cursor: default; }
  input::-webkit-slider-thumb {
    appearance: none; width: var(--thumb-size); height: var(--thumb-size); border-radius: 50%;
    background: var(--accent);
  }
  input::-moz-range-thumb {
    width: var(--thumb-size); height: var(--thumb-size); border: 0; border-radius: 50%; background: var(--accent);
  }
  .readout { display: flex; flex: none; flex-wrap: wrap; gap: 8px; align-items: center; margin-top: 6px; }
  output { flex: 1; min-width: 6em; font-variant-numeric: tabular-nums; overflow-wrap: anywhere; }
  button, a {
    box-sizing: border-box; display: grid; place-items: center; height: var(--control-height); padding: 0 10px;
    border: 1px solid var(--muted); border-radius: 4px; background: none; color: inherit; font: inherit;
    font-variant-numeric: tabular-nums; text-decoration: none; user-select: none; touch-action: none; cursor: pointer;
  }
  button.download { border: 0; background: var(--accent); color: #000; }
  small { flex: none; max-height: 4.8em; overflow: auto; font-size: 11px; line-height: 1.2; overflow-wrap: anywhere; }
</style>
<div class="stage"><canvas></canvas><img alt="" draggable="false"><p role="status"></p></div>
<div class="track">
  <svg class="steps" viewBox="0 0 1 1" preserveAspectRatio="none" role="img">
    <title>Each bar is one step's share of the visible change. The dashed line is the even share.</title>
    <g></g>
    <line x1="0" x2="1"/>
  </svg>
  <div class="marks"><span>0</span><span>1</span></div>
  <input type="range" aria-label="value">
</div>
<div class="readout">
  <output></output>
  <button class="compare" title="Hold to see the photo">Compare</button>
  <a target="_blank" download title="The nearest saved frame, from the frames directory beside this page"></a>
  <button class="download" title="Download the frame that is shown"></button>
</div>
<small></small>`;

const VALUE_RANGE = { min: -0.5, max: 1.5, step: 0.01 }; // as Pick's `value` widget has
const SNAP_DISTANCE = 0.03; // within it, a pointer selects 0 or 1
const DRAFT_DURATION_MS = 120;
const DRAG_THRESHOLD_PIXELS = 3;
const SLIDER_KEY_PATTERN = /^(Arrow|Home$|End$|Page| $)/;

const INITIAL_STATE = {
  preview: null, // see `createFrameRenderer`; its `stops` are {value, progress, step?, file?}, evenly spaced in value
  messages: [],
  value: 0.5,
  isLocked: false, // the user cannot change `value`
  isStale: false, // the inputs have changed since the frames were made
  isApproximate: false, // a model will render `value`
  renderedUrl: null, // the model's frame of `value`
  progressUrl: null, // the latest render of a run in progress
};

/** Return each step as a share of their sum, from `step` or else `progress`. Unmeasured steps are all 0. */
function computeStepShares(stops) {
  const steps = stops.slice(1).map((stop, index) => stop.step ?? Math.abs(stop.progress - stops[index].progress));
  const total = steps.reduce((sum, step) => sum + step, 0) || 1;
  return steps.map((step) => step / total);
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

function downloadCanvas(canvas, name) {
  canvas.toBlob((blob) => {
    const href = URL.createObjectURL(blob);
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}

/**
 * Create a scrubber, and return its `element` and `setState(changes)`, which takes fields of `INITIAL_STATE`.
 *
 * `onInput(value)` is called while the user changes the value, and `onCommit()` when the change ends. `placeholder` is
 * the text shown while there is no preview.
 */
export function createScrubber({ onInput, onCommit, placeholder = "", hasDownloads = false } = {}) {
  const element = document.createElement("div");
  const root = element.attachShadow({ mode: "open" });
  root.innerHTML = MARKUP;
  const [stage, canvas, overlay, message, graph, handle, readout, compareButton, fileLink, downloadButton, footer] =
    ".stage canvas img p svg input output .compare a .download small".split(" ").map((name) => root.querySelector(name));
  fileLink.hidden = downloadButton.hidden = !hasDownloads;

  const state = { ...INITIAL_STATE };
  let isComparing = false;
  let isPointerInput = false;
  let drawnFrame = {}; // {preview, value, time}

  /** Draw a draft in each animation frame while the state changes, and then the full size. */
  async function drawLatestFrame() {
    const getFrame = () => ({ preview: state.preview, value: isComparing ? 0 : Number(handle.value) });
    const isDrawn = ({ preview, value }) => preview === drawnFrame.preview && value === drawnFrame.value;
    if (canvas.ariaBusy === "true" || isDrawn(getFrame())) return;
    canvas.ariaBusy = "true";
    try {
      for (let isFinished = false; state.preview && !(isFinished && isDrawn(getFrame())); ) {
        const time = await new Promise(requestAnimationFrame);
        const frame = getFrame();
        isFinished = isDrawn(frame) && time - drawnFrame.time > DRAFT_DURATION_MS;
        if (!frame.preview || (isDrawn(frame) && !isFinished)) continue;
        drawnFrame = { ...frame, time };
        await getFrameRenderer(frame.preview)(canvas, frame.value, !isFinished);
      }
    } finally {
      canvas.ariaBusy = "false";
    }
  }

  function render() {
    const { preview, progressUrl } = state;
    const overlayUrl = progressUrl ?? (isComparing ? null : state.renderedUrl);
    const isStale = Boolean(preview && state.isStale && !progressUrl);
    overlay.hidden = !overlayUrl;
    if (overlayUrl && overlay.src !== overlayUrl) overlay.src = overlayUrl;
    canvas.hidden = !preview || Boolean(overlayUrl);
    message.textContent = isStale ? "Out of date: run to update" : preview || progressUrl ? "" : placeholder;
    stage.classList.toggle("stale", isStale);
    handle.disabled = !preview || state.isLocked;
    compareButton.disabled = !preview;
    stage.classList.toggle("enabled", !handle.disabled);
    footer.textContent = state.messages.join(" ");

    const stops = preview?.stops ?? [];
    const isDiscrete = preview && !preview.frames;
    Object.assign(handle, isDiscrete ? { min: 0, max: 1, step: (1 - 1e-9) / (stops.length - 1) } : VALUE_RANGE);
    graph.parentElement.style.setProperty("--unit-share", 1 / (handle.max - handle.min));
    handle.value = state.value;
    const value = Number(handle.value);
    const status = progressUrl ? " · rendering" : state.isApproximate ? " · approximate until run" : "";
    readout.textContent = preview || progressUrl ? `value\u00a0${value.toFixed(2)}${status}` : "";

    const stepShares = computeStepShares(stops);
    graph.style.visibility = stepShares.some(Boolean) ? "" : "hidden";
    // The current step ends at or after `value`.
    if (preview) drawStepGraph(graph, stepShares, Math.ceil(value * stepShares.length - 1e-6) - 1);
    if (preview && hasDownloads) {
      const nearestStop = stops[Math.round(Math.min(1, Math.max(0, value)) * stepShares.length)];
      Object.assign(fileLink, { href: nearestStop.file, textContent: `Full size at ${nearestStop.value.toFixed(2)}` });
      downloadButton.textContent = `Download ${preview.size[1]} × ${preview.size[0]}`;
    }
    drawLatestFrame();
  }

  function setState(changes) {
    const isSame = ([name, value]) => (Array.isArray(value) ? `${value}` === `${state[name]}` : value === state[name]);
    if (Object.entries(changes).every(isSame)) return;
    Object.assign(state, changes);
    render();
  }

  function applyHandleValue() {
    const rawValue = Number(handle.value);
    const snappedValue = [0, 1].find((mark) => isPointerInput && Math.abs(mark - rawValue) < SNAP_DISTANCE + 1e-6);
    const value = snappedValue ?? rawValue;
    handle.value = value;
    if (value === state.value) return;
    setState({ value, renderedUrl: null });
    onInput?.(value);
  }

  function setComparing(value) {
    isComparing = value;
    render();
  }

  root.addEventListener("pointerdown", () => (isPointerInput = true));
  handle.addEventListener("keydown", () => (isPointerInput = false));
  handle.addEventListener("input", applyHandleValue);
  handle.addEventListener("change", () => onCommit?.());
  downloadButton.addEventListener("click", () => downloadCanvas(canvas, `frame_${state.value.toFixed(2)}.png`));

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
    const { left, width } = root.querySelector(".marks").getBoundingClientRect();
    handle.value = (event.clientX - left) / width;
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
