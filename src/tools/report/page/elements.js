// Making elements. Strings only ever become text nodes, so no name can turn into markup.
"use strict";

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const hint = (...text) => html("p", { class: "hint" }, text);
const card = (title, control, ...body) =>
  html("div", { class: "card" }, html("header", {}, html("h3", {}, title), control), body);

// After seven runs the colours repeat, with dashes.
const colourOf = (run) => `c${run.index % 7}`;
const strokeOf = (run) => `${colourOf(run)} d${Math.floor(run.index / 7) % 3}`;
const runLabel = (run) => [
  svg("svg", { class: `swatch ${strokeOf(run)}` }, svg("line", { x1: 0, x2: 18, y1: 5, y2: 5 })),
  html("bdi", {}, run.name),
];
const colourKey = (attributes, text) =>
  html("span", {}, svg("svg", { class: "swatch" }, svg("rect", { width: 18, height: 10, ...attributes })), text);

function toggle(label, pressed, changed) {
  const button = html("button", { "aria-pressed": pressed }, label);
  button.addEventListener("click", () => {
    pressed = !pressed;
    button.setAttribute("aria-pressed", pressed);
    changed(pressed);
  });
  return button;
}

function showTooltip(event, lines) {
  const tooltip = document.getElementById("tooltip");
  tooltip.hidden = lines.length === 0;
  tooltip.replaceChildren(...lines.map((line) => html("div", {}, line)));
  const beside = (at, size, room) => Math.max(4, at + 14 + size < room ? at + 14 : at - 14 - size);
  tooltip.style.left = `${beside(event.clientX, tooltip.offsetWidth, document.documentElement.clientWidth)}px`;
  tooltip.style.top = `${beside(event.clientY, tooltip.offsetHeight, innerHeight)}px`;
}
