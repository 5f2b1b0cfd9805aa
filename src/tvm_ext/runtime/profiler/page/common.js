// The data, and helpers that put it on the page. Strings only ever become text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const { figures, slices } = JSON.parse(byId("data").textContent);
const textOf = (field, slice) => slices.strings[slices[field][slice]];

function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

function styled(tag, className, style, ...children) {
  const node = Object.assign(element(tag, ...children), { className });
  Object.assign(node.style, style);
  return node;
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const whole = (value) => Math.round(value).toLocaleString("en-US");
const brief = (value) => Number(value.toPrecision(3)).toLocaleString("en-US", { maximumFractionDigits: 6 });
const percent = (part, total = 1) => `${((100 * part) / (total || 1)).toFixed(1)}%`;
const timesBound = (usage) => (usage.bound_cycles ? `${(usage.cycles / usage.bound_cycles).toFixed(2)}×` : "–");
const gigaOps = (macsPerCycle) => (2 * macsPerCycle * figures.clock_mhz) / 1000;

function bytes(size) {
  const power = clamp(Math.floor(Math.log2(size) / 10), 0, 3);
  const scaled = size / 1024 ** power;
  return `${(scaled >= 100 ? whole : brief)(scaled)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function duration(cycles) {
  const microseconds = cycles / figures.clock_mhz;
  return microseconds < 1000 ? `${brief(microseconds)} µs` : `${brief(microseconds / 1000)} ms`;
}

function showTooltip(event, ...lines) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", line)));
  tooltip.hidden = false;
  tooltip.style.left = "0"; // Measure it at its natural width.
  const place = (pointer, size, room) => Math.max(4, pointer + size + 20 > room ? pointer - size - 14 : pointer + 14);
  tooltip.style.top = `${place(event.clientY, tooltip.offsetHeight, innerHeight)}px`;
  tooltip.style.left = `${place(event.clientX, tooltip.offsetWidth, innerWidth)}px`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}
