// What all charts share: a size that follows the window, the horizontal axis, zooming and hovering.

const redraws = [];
const redrawAll = () => redraws.forEach((redraw) => redraw());

// Charts that share an axis zoom together. `placeOf(run)` takes that run's steps to the axis.
function sharedAxis(low, high, title, smallestInterval) {
  const reset = html("button", { hidden: "" }, "Reset zoom");
  const axis = { low, high, title, smallestInterval, reset, placeOf: () => (step) => step };
  axis.zoom = (from, to) => {
    Object.assign(axis, { low: from, high: to });
    reset.hidden = from === low && to === high;
    redrawAll();
  };
  reset.addEventListener("click", () => axis.zoom(low, high));
  return axis;
}

function horizontalAxis(axis, { x, left, right, bottom }) {
  const ticks = linearTicks(axis.low, axis.high, Math.max(2, (right - left) / 75), axis.smallestInterval);
  return [
    svg("line", { class: "rule", x1: left, x2: right, y1: bottom, y2: bottom }),
    ticks.map((tick) => [
      svg("line", { class: "rule", x1: x(tick), x2: x(tick), y1: bottom, y2: bottom + 4 }),
      svg("text", { x: x(tick), y: bottom + 16, "text-anchor": "middle" }, tickLabel(tick)),
    ]),
    svg("text", { x: (left + right) / 2, y: bottom + 31, "text-anchor": "middle" }, axis.title),
  ];
}

const sideLabel = (frame, y, text) => svg("text", { x: frame.left - 7, y: y + 4, "text-anchor": "end" }, text);

function followPointer(picture, axis, frame, describe) {
  const { left, right, top, bottom } = frame;
  const cursor = svg("rect", { class: "cursor", y: top, height: bottom - top, width: 0 });
  const pixelOf = (event) => Math.min(right, Math.max(left, event.clientX - picture.getBoundingClientRect().left));
  const valueAt = (pixel) => axis.low + ((pixel - left) / (right - left)) * (axis.high - axis.low);
  let anchor = null;
  const move = (event) => {
    const pixel = pixelOf(event);
    const from = anchor ?? pixel;
    filled(cursor, { x: Math.min(from, pixel), width: Math.max(1, Math.abs(pixel - from)) }, []);
    showTooltip(event, describe(valueAt(pixel), event.clientY - picture.getBoundingClientRect().top));
  };
  const leave = (event) => {
    anchor = null;
    cursor.setAttribute("width", 0);
    showTooltip(event, []);
  };
  picture.addEventListener("pointermove", move);
  picture.addEventListener("pointercancel", leave);
  // A finger leaves when it is lifted, and the values should stay.
  picture.addEventListener("pointerleave", (event) => event.pointerType === "touch" || leave(event));
  picture.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    anchor = pixelOf(event);
    picture.setPointerCapture(event.pointerId);
    move(event);
  });
  picture.addEventListener("pointerup", (event) => {
    const [from, to] = [anchor ?? pixelOf(event), pixelOf(event)].sort((a, b) => a - b);
    anchor = null;
    if (to - from < 8 || valueAt(to) - valueAt(from) < axis.smallestInterval) return;
    leave(event);
    axis.zoom(valueAt(from), valueAt(to));
  });
  picture.append(cursor);
}

// `draw(frame)` gives {behind, marks, describe}. The marks are clipped to the frame, and
// `describe(value on the axis, y)` gives the tooltip's lines.
function plot(label, axis, height, draw) {
  const holder = html("div", { class: "plot" });
  const redraw = () => {
    const width = Math.max(200, holder.clientWidth);
    const frame = { left: 56, right: width - 16, top: 8, bottom: height - 36 };
    frame.x = scale(axis.low, axis.high, frame.left, frame.right);
    const { behind, marks, describe } = draw(frame);
    const [x, span] = [frame.left - 3, frame.right - frame.left + 6];
    const clipped = svg("svg", { x, width: span, height, viewBox: `${x} 0 ${span} ${height}` }, marks);
    const picture = svg("svg", { width, height, role: "img", "aria-label": label }, behind, horizontalAxis(axis, frame), clipped);
    followPointer(picture, axis, frame, describe);
    holder.replaceChildren(picture);
  };
  redraws.push(redraw);
  return holder;
}
