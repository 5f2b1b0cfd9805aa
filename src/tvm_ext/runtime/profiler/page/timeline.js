// The zoomable timeline, and the overview beneath it.

const BAND = { top: 26, height: 20 };
const LANE = { top: 54, height: 40, pitch: 70 };
const MOST_ARROWS = 300;
const FEWEST_CYCLES = 40;

const laneTop = (lane) => LANE.top + lane * LANE.pitch;

class Timeline {
  constructor() {
    this.total = slices.end.reduce((latest, end) => Math.max(latest, end), Math.max(figures.cycles, 1));
    this.hovered = null;
    [this.from, this.to] = [0, this.total];
    this.listenToTimeline(byId("timeline"));
    this.listenToOverview(byId("overview"));
    byId("zoom-in").onclick = () => this.zoom(0.5);
    byId("zoom-out").onclick = () => this.zoom(2);
    byId("zoom-all").onclick = () => this.show(0, this.total);
    byId("arrows").onchange = () => this.draw();
    new ResizeObserver(() => this.repaint()).observe(byId("timeline"));
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.repaint();
    this.repaint();
  }

  show(from, to) {
    const span = Math.min(Math.max(to - from, FEWEST_CYCLES), this.total);
    this.from = clamp(from, 0, this.total - span);
    this.to = this.from + span;
    this.drawSoon();
  }

  showPart(name) {
    const own = [...slices.part.keys()].filter((slice) => textOf("part", slice) === name);
    const start = own.reduce((earliest, slice) => Math.min(earliest, slices.start[slice]), this.total);
    this.show(start, own.reduce((latest, slice) => Math.max(latest, slices.end[slice]), 0));
    byId("timeline").scrollIntoView({ block: "center", behavior: "smooth" });
  }

  zoom(factor, pivot = (this.from + this.to) / 2) {
    const limited = Math.max(factor, FEWEST_CYCLES / (this.to - this.from));
    this.show(pivot - (pivot - this.from) * limited, pivot + (this.to - pivot) * limited);
  }

  pan(pixels) {
    const cycles = (pixels * (this.to - this.from)) / (this.surface.right - this.surface.left);
    this.show(this.from + cycles, this.to + cycles);
  }

  listenToTimeline(canvas) {
    let dragX = null;
    canvas.onwheel = (event) => {
      event.preventDefault();
      hideTooltip();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX);
      else this.zoom(Math.exp(clamp(event.deltaY, -150, 150) / 300), this.surface.cycleAt(event.offsetX));
    };
    canvas.onpointerdown = (event) => {
      dragX = event.clientX;
      canvas.setPointerCapture(event.pointerId);
      hideTooltip();
    };
    canvas.onlostpointercapture = () => (dragX = null);
    canvas.onpointermove = (event) => {
      if (dragX === null) return this.hover(event);
      this.pan(dragX - event.clientX);
      dragX = event.clientX;
    };
    canvas.onpointerleave = () => this.highlight(null);
    canvas.ondblclick = (event) => this.zoom(0.25, this.surface.cycleAt(event.offsetX));
    const keys = {
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      0: () => this.show(0, this.total),
      ArrowLeft: () => this.pan(-120),
      ArrowRight: () => this.pan(120),
    };
    canvas.onkeydown = (event) => void (event.ctrlKey || event.metaKey || keys[event.key]?.());
  }

  listenToOverview(canvas) {
    canvas.onpointerdown = canvas.onpointermove = (event) => {
      if (!event.buttons) return;
      const [middle, half] = [this.overview.cycleAt(event.offsetX), (this.to - this.from) / 2];
      this.show(middle - half, middle + half);
    };
  }

  hover(event) {
    const { offsetX: x, offsetY: y } = event;
    const cycle = this.surface.cycleAt(x);
    const lane = MODULES.findIndex((_, lane) => y >= laneTop(lane) && y <= laneTop(lane) + LANE.height);
    const [slice] = lane < 0 || x < Surface.GUTTER ? [] : slicesBetween(lane, cycle, this.surface.cycleAt(x + 1));
    this.highlight(slice ?? null);
    const band = y > BAND.top && y < LANE.top && bands[firstAfter(bands, cycle, ({ end }) => end)];
    if (slice !== undefined) showTooltip(event, ...describeSlice(slice));
    else if (band?.name) showTooltip(event, element("b", band.name), `${whole(band.end - band.start)} cycles`);
  }

  highlight(slice) {
    if (slice === null) hideTooltip();
    if (slice !== this.hovered) this.drawSoon();
    this.hovered = slice;
  }

  repaint() {
    this.overview = new Surface(byId("overview"), 0, this.total);
    this.overview.text("ink", "overview", 0, this.overview.height / 2);
    MODULES.forEach((_, lane) => this.overview.lane(lane, 2 + 9 * lane, 8));
    this.draw();
  }

  drawSoon() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.draw());
  }

  draw() {
    const surface = (this.surface = new Surface(byId("timeline"), this.from, this.to));
    drawRuler(surface);
    drawBands(surface);
    MODULES.forEach((name, lane) => {
      surface.text("ink", name, 0, laneTop(lane) + LANE.height / 2);
      surface.lane(lane, laneTop(lane), LANE.height);
    });
    surface.pen.beginPath();
    surface.pen.rect(surface.left, 0, surface.right, surface.height);
    surface.pen.clip();
    if (byId("arrows").checked) drawTokens(surface);
    if (this.hovered !== null) drawHighlight(surface, this.hovered);
    this.placeWindow();
  }

  /** Frame the part of the overview that is in view. */
  placeWindow() {
    const [from, to] = [this.overview.x(this.from), this.overview.x(this.to)];
    Object.assign(byId("window").style, { left: `${from}px`, width: `${to - from}px` });
  }
}

function describeSlice(slice) {
  const [start, end] = [slices.start[slice], slices.end[slice]];
  const lane = lanes[laneOf(slice)];
  const previous = lane[firstAfter(lane, start, (other) => slices.start[other]) - 2];
  const sameLaunch = previous !== undefined && slices.launch[previous] === slices.launch[slice];
  const idle = sameLaunch ? start - slices.end[previous] : 0;
  const cause = slices.senders[slice].find((sender) => Math.abs(slices.end[sender] - start) < 0.01);
  const waited = cause === undefined ? "fetch" : `${textOf("operation", cause)} #${slices.position[cause]}`;
  const launch = figures.launches > 1 ? ` of launch ${slices.launch[slice]}` : "";
  return [
    element("span", element("b", textOf("operation", slice)), ` #${slices.position[slice]}${launch}`),
    textOf("source", slice),
    `${whole(end - start)} cycles, from ${whole(start)}`,
    idle >= 1 && `waited ${whole(idle)} cycles for ${waited}`,
    element("code", textOf("listing", slice)),
  ];
}

function drawRuler(surface) {
  const least = 110 / surface.pixelsPerCycle;
  const decade = 10 ** Math.max(Math.floor(Math.log10(least)), 0);
  const step = decade * ([1, 2, 5].find((multiple) => decade * multiple >= least) ?? 10);
  surface.text("muted", "cycle", 0, 10);
  for (let cycle = Math.ceil(surface.from / step) * step; cycle < surface.to; cycle += step) {
    const [x, label] = [Math.round(surface.x(cycle)), whole(cycle)];
    surface.box("line", x, 3, 1, surface.height - 5);
    if (x + 5 + surface.pen.measureText(label).width < surface.right) surface.text("muted", label, x + 5, 10);
  }
}

function drawBands(surface) {
  if (!bands.some((band) => band.name)) return;
  const middle = BAND.top + BAND.height / 2;
  surface.text("muted", figures.part, 0, middle);
  surface.box("track", surface.left, BAND.top, surface.right - surface.left, BAND.height);
  for (let at = firstAfter(bands, surface.from, ({ end }) => end); bands[at]?.start < surface.to; at++) {
    const [start, end] = [surface.visibleX(bands[at].start), surface.visibleX(bands[at].end)];
    if (end - start < NARROWEST_BOX) continue;
    surface.box(at % 2 ? "launch" : "line", start, BAND.top, end - start - 1, BAND.height, 3);
    surface.text("ink", bands[at].name, start + 5, middle, end - start - 9);
  }
}

/** Tokens that held their receiver up are drawn dark, and the others faint. Too many would hide the lanes. */
function drawTokens(surface) {
  const visible = MODULES.flatMap((_, lane) => slicesBetween(lane, surface.from, surface.to));
  const receivers = visible.filter((slice) => slices.senders[slice].length);
  if (receivers.length > MOST_ARROWS) {
    surface.text("muted", "Zoom in to see tokens", surface.left + 5, laneTop(1) - (LANE.pitch - LANE.height) / 2);
    return;
  }
  for (const receiver of receivers) {
    for (const sender of slices.senders[receiver]) {
      surface.pen.globalAlpha = slices.start[receiver] - slices.end[sender] < 0.01 ? 0.7 : 0.2;
      drawArrow(surface, sender, receiver, 1);
    }
  }
  surface.pen.globalAlpha = 1;
}

function drawHighlight(surface, slice) {
  const [start, end] = [surface.visibleX(slices.start[slice]), surface.visibleX(slices.end[slice])];
  for (const sender of slices.senders[slice]) drawArrow(surface, sender, slice, 1.8);
  slices.senders.forEach((senders, receiver) => senders.includes(slice) && drawArrow(surface, slice, receiver, 1.8));
  Object.assign(surface.pen, { strokeStyle: surface.colour("ink"), lineWidth: 1.8 });
  surface.pen.strokeRect(start, laneTop(laneOf(slice)), Math.max(end - start - 1, 1), LANE.height);
}

function drawArrow(surface, sender, receiver, lineWidth) {
  const { pen } = surface;
  const down = laneOf(receiver) > laneOf(sender) ? 1 : -1;
  const [x0, y0] = [surface.x(slices.end[sender]) - 1, laneTop(laneOf(sender)) + (down > 0 ? LANE.height : 0)];
  const [x1, y1] = [surface.x(slices.start[receiver]), laneTop(laneOf(receiver)) + (down > 0 ? 0 : LANE.height)];
  const neck = y1 - 5 * down;
  Object.assign(pen, { strokeStyle: surface.colour("ink"), fillStyle: surface.colour("ink"), lineWidth });
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.bezierCurveTo(x0, neck - 6 * down, x1, y0 + 6 * down, x1, neck);
  pen.stroke();
  pen.beginPath();
  pen.moveTo(x1, y1);
  pen.lineTo(x1 - 2.5, neck);
  pen.lineTo(x1 + 2.5, neck);
  pen.fill();
}
