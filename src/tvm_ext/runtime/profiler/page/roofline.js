// GEMM throughput against operations per byte loaded, under what the core allows. Both axes are logarithmic.

const PLOT = { left: 44, right: 390, top: 8, bottom: 224 };

function drawRoofline(svg) {
  const add = (tag, attributes, ...children) => {
    const node = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.append(...children);
    return node;
  };
  const peak = gigaOps(figures.peak_macs_per_cycle);
  const bandwidth = (figures.peak_load_bytes_per_cycle * figures.clock_mhz) / 1000;
  const ridge = peak / bandwidth;
  const points = [...(figures.part === "layer" ? figures.layers : []), figures]
    .filter((usage) => usage.macs && usage.loaded_bytes && usage.cycles)
    .map((usage) => ({
      usage,
      intensity: (2 * usage.macs) / usage.loaded_bytes,
      speed: gigaOps(usage.macs / usage.cycles),
    }));

  const x = logAxis([ridge / 8, ridge * 8, ...points.map((point) => point.intensity)], PLOT.left, PLOT.right);
  const y = logAxis([peak / 12, peak * 1.6, ...points.map((point) => point.speed)], PLOT.bottom, PLOT.top);
  for (const tick of x.ticks) {
    add("line", { class: "grid", x1: x.at(tick), x2: x.at(tick), y1: PLOT.top, y2: PLOT.bottom });
    add("text", { x: x.at(tick), y: PLOT.bottom + 15, "text-anchor": "middle" }, brief(tick));
  }
  for (const tick of y.ticks) {
    add("line", { class: "grid", x1: PLOT.left, x2: PLOT.right, y1: y.at(tick), y2: y.at(tick) });
    add("text", { x: PLOT.left - 6, y: y.at(tick) + 4, "text-anchor": "end" }, brief(tick));
  }
  const middle = { x: (PLOT.left + PLOT.right) / 2, y: (PLOT.top + PLOT.bottom) / 2 };
  add("text", { x: middle.x, y: PLOT.bottom + 33, "text-anchor": "middle" }, "operations per byte loaded");
  add("text", { transform: `translate(10 ${middle.y}) rotate(-90)`, "text-anchor": "middle" }, "GOP/s");

  const foot = Math.max(x.lowest, y.lowest / bandwidth);
  const corners = [[x.at(foot), y.at(foot * bandwidth)], [x.at(ridge), y.at(peak)], [PLOT.right, y.at(peak)]];
  add("polygon", { class: "under", points: [...corners, [PLOT.right, PLOT.bottom], [x.at(foot), PLOT.bottom]] });
  add("polyline", { class: "roof", points: corners });
  add("text", { x: PLOT.right - 2, y: y.at(peak) - 7, "text-anchor": "end" }, `${brief(peak)} GOP/s`);
  const [[x0, y0], [x1, y1]] = corners;
  const slope = (Math.atan2(y1 - y0, x1 - x0) * 180) / Math.PI;
  const alongSlope = `translate(${(x0 + x1) / 2} ${(y0 + y1) / 2}) rotate(${slope})`;
  add("text", { transform: alongSlope, dy: -7, "text-anchor": "middle" }, `${brief(bandwidth)} GB/s`);

  for (const { usage, intensity, speed } of points) {
    const [kind, r] = usage === figures ? ["whole", 7] : ["part", 4.5];
    const dot = add("circle", { class: kind, r, cx: x.at(intensity), cy: y.at(speed) });
    const detail = `${brief(speed)} GOP/s at ${brief(intensity)} operations per byte`;
    dot.onpointermove = (event) => showTooltip(event, element("b", usage.name), detail);
    dot.onpointerleave = hideTooltip;
  }
  const caption = ["no GEMM work", ""][points.length] ?? "small dots are layers";
  add("text", { x: PLOT.right - 6, y: PLOT.bottom - 8, "text-anchor": "end" }, caption);
}

function logAxis(values, first, last) {
  const [lowest, highest] = [Math.min(...values) / 1.25, Math.max(...values) * 1.25];
  const multiples = highest / lowest > 200 ? [1] : [1, 2, 5];
  const ticks = [];
  for (let decade = 10 ** Math.floor(Math.log10(lowest)); decade < highest; decade *= 10) {
    ticks.push(...multiples.map((multiple) => multiple * decade).filter((tick) => tick >= lowest && tick <= highest));
  }
  const at = (value) => first + ((last - first) * Math.log(value / lowest)) / Math.log(highest / lowest);
  return { lowest, ticks, at };
}
