// Draws a preview at any value, by warping and blending two of its frames. It uses no WebGL, which not every machine has.

const OFFSET_SCALE = 2 ** 14; // int16 units for the image's width or height
const DRAFT_PIXELS = 200_000;
const EVEN_BYTES = 0x00ff00ff;

const frameRendererByPreview = new WeakMap();

/** Return the index of the interval of the increasing `knots` that holds `x`, and the fraction of it below `x`. */
function locateInterval(knots, x) {
  const index = Math.max(0, Math.min(knots.length - 2, knots.findLastIndex((knot) => knot <= x)));
  return [index, Math.max(0, Math.min(1, (x - knots[index]) / (knots[index + 1] - knots[index])))];
}

async function loadImage(url) {
  const image = Object.assign(new Image(), { src: url });
  await image.decode();
  return image;
}

/** Return the frame's RGBA pixels, premultiplied so that colours under transparent pixels do not spread. */
async function decodePixels(url, [height, width]) {
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.drawImage(await loadImage(url), 0, 0, width, height);
  const { data } = context.getImageData(0, 0, width, height);
  scaleColours(data, (alpha) => alpha / 255);
  return new Int32Array(data.buffer);
}

function scaleColours(data, getFactor) {
  for (let index = 0; index < data.length; index += 4) {
    if (data[index + 3] === 255) continue;
    for (let channel = 0; channel < 3; channel++) data[index + channel] *= getFactor(data[index + 3]);
  }
}

/** Interpolate the four bytes of two pixels at once. `weight` is an integer from 0 to 256. */
function mixPixels(first, second, weight) {
  const even = Math.imul(first & EVEN_BYTES, 256 - weight) + Math.imul(second & EVEN_BYTES, weight);
  const odd = Math.imul((first >> 8) & EVEN_BYTES, 256 - weight) + Math.imul((second >> 8) & EVEN_BYTES, weight);
  return (((even + 0x00800080) >> 8) & EVEN_BYTES) | ((odd + 0x00800080) & ~EVEN_BYTES);
}

function mirrorCoordinate(coordinate, maximum) {
  if (coordinate >= 0 && coordinate <= maximum) return coordinate;
  return Math.max(0, Math.min(maximum, coordinate < 0 ? -256 - coordinate : 2 * maximum + 256 - coordinate));
}

/** Sample `pixels` bilinearly, mirrored at the border. `x` and `y` are integers, in 256ths of a pixel. */
function samplePixel(pixels, width, height, x, y) {
  const fixedX = mirrorCoordinate(x, (width - 1) << 8);
  const fixedY = mirrorCoordinate(y, (height - 1) << 8);
  const weightX = fixedX & 255;
  const weightY = fixedY & 255;
  const top = (fixedY >> 8) * width + (fixedX >> 8);
  if (!(weightX | weightY)) return pixels[top];
  const bottom = weightY ? top + width : top;
  const right = weightX ? 1 : 0;
  const upper = mixPixels(pixels[top], pixels[top + right], weightX);
  return mixPixels(upper, mixPixels(pixels[bottom], pixels[bottom + right], weightX), weightY);
}

/** Return the offsets in 256ths of a pixel at `weight`, from the evenly spaced grids in `samples`. */
function interpolateOffsets(samples, weight, { size, gridSize }) {
  const offsets = new Float32Array(4 * gridSize[0] * gridSize[1]);
  if (!samples.length) return offsets;
  const intervalCount = samples.length / offsets.length - 1;
  const interval = Math.min(intervalCount - 1, Math.floor(weight * intervalCount));
  const fraction = weight * intervalCount - interval;
  const start = interval * offsets.length;
  return offsets.map((_, index) => {
    const sample = samples[start + index] * (1 - fraction) + samples[start + offsets.length + index] * fraction;
    return (256 * sample * size[1 - (index % 2)]) / OFFSET_SCALE;
  });
}

/** Fill `image`, of any size, with the blend of the pixels `first` and `second`, each sampled at its own `offsets`. */
function morphPixels(image, first, second, offsets, weight, { size, gridSize }) {
  const output = new Int32Array(image.data.buffer);
  const { width: outputWidth, height: outputHeight } = image;
  const [height, width] = size;
  const [rowCount, columnCount] = gridSize;
  const rowLength = 4 * columnCount;
  const row = new Float32Array(rowLength + 4);
  const blendWeight = Math.round(256 * weight);
  const columnsPerPixel = columnCount / outputWidth;
  const stepX = (256 * width) / outputWidth;
  for (let y = 0; y < outputHeight; y++) {
    const gridY = Math.max(0, ((y + 0.5) * rowCount) / outputHeight - 0.5);
    const upper = (gridY | 0) * rowLength;
    const lower = Math.min(rowCount - 1, (gridY | 0) + 1) * rowLength;
    const fractionY = gridY - (gridY | 0);
    for (let index = 0; index < rowLength; index++) {
      row[index] = offsets[upper + index] * (1 - fractionY) + offsets[lower + index] * fractionY;
    }
    row.copyWithin(rowLength, rowLength - 4, rowLength);
    const centreY = ((y + 0.5) * 256 * height) / outputHeight - 127.5;
    for (let x = 0; x < outputWidth; x++) {
      const centreX = (x + 0.5) * stepX - 127.5;
      const gridX = (x + 0.5) * columnsPerPixel - 0.5;
      const cell = 4 * (gridX | 0);
      const right = gridX > 0 ? gridX - (gridX | 0) : 0;
      const left = 1 - right;
      const firstX = (centreX + row[cell] * left + row[cell + 4] * right) | 0;
      const firstY = (centreY + row[cell + 1] * left + row[cell + 5] * right) | 0;
      const secondX = (centreX + row[cell + 2] * left + row[cell + 6] * right) | 0;
      const secondY = (centreY + row[cell + 3] * left + row[cell + 7] * right) | 0;
      output[y * outputWidth + x] = mixPixels(
        samplePixel(first, width, height, firstX, firstY),
        samplePixel(second, width, height, secondX, secondY),
        blendWeight,
      );
    }
  }
}

/**
 * Return the async function `(canvas, value, isDraft)` that draws `preview`. A draft is smaller, and so faster.
 * The keys of `preview` are:
 *
 * - `values`, `positions`: a table of each value's position on the slider's path.
 * - `frames`: {position, url, offsets}, by increasing position. `offsets` is null where nothing moves, or else base64
 *   of int16 [sample, row, column, 4]: for evenly spaced positions from this frame to the next, the (x, y) at which
 *   each grid cell samples this frame, and then the next.
 * - `size`, `gridSize`: the [height, width] of the frames and of the grid.
 */
function createFrameRenderer(preview) {
  const { values, positions, frames, size } = preview;
  const decodedPixels = frames.map(({ url }) => decodePixels(url, size));
  const decodedOffsets = frames.map(
    ({ offsets }) => new Int16Array(Uint8Array.from(atob(offsets ?? ""), (byte) => byte.charCodeAt(0)).buffer),
  );
  const draftScale = Math.min(1, Math.sqrt(DRAFT_PIXELS / (size[0] * size[1])));
  const hasAlpha = frames[0].url.startsWith("data:image/webp");

  return async (canvas, value, isDraft) => {
    const [valueIndex, fraction] = locateInterval(values, value);
    const position = positions[valueIndex] * (1 - fraction) + positions[valueIndex + 1] * fraction;
    const [index, weight] = locateInterval(frames.map((frame) => frame.position), position);
    const [first, second] = await Promise.all(decodedPixels.slice(index, index + 2));
    const offsets = interpolateOffsets(decodedOffsets[index], weight, preview);
    const [height, width] = size.map((side) => Math.ceil(side * (isDraft ? draftScale : 1)));
    const image = new ImageData(width, height);
    morphPixels(image, first, second, offsets, weight, preview);
    if (hasAlpha) scaleColours(image.data, (alpha) => 255 / alpha);
    getResizedContext(canvas, image).putImageData(image, 0, 0);
  };
}

/** Return the async function `(canvas, value)` that draws the `url` of the nearest of `stops`. */
function createStopRenderer({ stops }) {
  return async (canvas, value) => {
    const image = await loadImage(stops[Math.round(value * (stops.length - 1))].url);
    getResizedContext(canvas, image).drawImage(image, 0, 0);
  };
}

function getResizedContext(canvas, { width, height }) {
  return Object.assign(canvas, { width, height }).getContext("2d"); // This also clears the canvas.
}

function getFrameRenderer(preview) {
  if (!frameRendererByPreview.has(preview)) {
    frameRendererByPreview.set(preview, (preview.frames ? createFrameRenderer : createStopRenderer)(preview));
  }
  return frameRendererByPreview.get(preview);
}
