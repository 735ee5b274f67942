"use strict";
const LEVELS = 65535, BINS = 60, MARGIN = { left: 52, right: 8, top: 8, bottom: 40 };

function decode(text) {
  return new Uint16Array(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);
}

function frame(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const box = {
    left: MARGIN.left, top: MARGIN.top, height,
    across: width - MARGIN.left - MARGIN.right, up: height - MARGIN.top - MARGIN.bottom,
  };
  box.x = (share) => box.left + share * box.across;
  box.y = (share) => box.top + (1 - share) * box.up;
  return box;
}

function drawAxes(pen, box, x, y, titles) {
  pen.font = "12px system-ui, sans-serif";
  pen.fillStyle = "#586574";
  pen.strokeStyle = "#dde3ea";
  pen.strokeRect(box.left, box.top, box.across, box.up);
  pen.textAlign = "center";
  for (const [share, text] of x.ticks) pen.fillText(text, box.x(share), box.y(0) + 16);
  pen.fillText(titles[0], box.x(0.5), box.height - 6);
  pen.save();
  pen.rotate(-Math.PI / 2);
  pen.fillText(titles[1], -box.y(0.5), 12);
  pen.restore();
  pen.textAlign = "right";
  for (const [share, text] of y ? y.ticks : []) pen.fillText(text, box.left - 6, box.y(share) + 4);
}

function drawPoints(pen, box, x, y, data, picked) {
  const n = x.at.length;
  const radius = Math.max(0.6, Math.min(4, 14 / n ** 0.28));
  const opacity = Math.max(0.3, Math.min(0.85, 3.2 / n ** 0.2));
  const dot = (i) => {
    const left = box.x(x.at[i] / LEVELS), top = box.y(y.at[i] / LEVELS);
    if (radius < 1.2) return pen.fillRect(left - radius, top - radius, 2 * radius, 2 * radius);
    pen.beginPath();
    pen.arc(left, top, radius, 0, 2 * Math.PI);
    pen.fill();
  };
  pen.globalAlpha = opacity;
  pen.fillStyle = "#d9dee4";
  if (picked >= 0) for (let i = 0; i < n; i++) dot(i);
  for (let i = 0; i < n; i++) {
    if (picked >= 0 && data.groups[i] !== picked) continue;
    pen.fillStyle = data.colours[data.groups[i]];
    dot(i);
  }
  pen.globalAlpha = 1;
  pen.strokeStyle = "#1c2530";
  for (const i of data.outliers) {
    pen.beginPath();
    pen.arc(box.x(x.at[i] / LEVELS), box.y(y.at[i] / LEVELS), radius + 3, 0, 2 * Math.PI);
    pen.stroke();
  }
}

function drawHistogram(pen, box, x, data, picked) {
  const bins = Array.from({ length: BINS }, () => data.colours.map(() => 0));
  x.at.forEach((at, i) => bins[Math.floor((at / (LEVELS + 1)) * BINS)][data.groups[i]]++);
  const tallest = Math.max(...bins.map((counts) => counts.reduce((a, b) => a + b)));
  pen.fillText(tallest, box.left - 6, box.y(0.96) + 4);
  pen.fillText(0, box.left - 6, box.y(0) + 4);
  bins.forEach((counts, bin) => {
    let below = 0;
    counts.forEach((count, group) => {
      const share = (0.96 * count) / tallest;
      below += share;
      pen.fillStyle = picked < 0 || picked === group ? data.colours[group] : "#d9dee4";
      pen.fillRect(box.x(bin / BINS), box.y(below), box.across / BINS - 0.5, share * box.up);
    });
  });
  pen.strokeStyle = "#1c2530";
  for (const i of data.outliers) {
    pen.beginPath();
    pen.arc(box.x(x.at[i] / LEVELS), box.y(0), 4, 0, 2 * Math.PI);
    pen.stroke();
  }
}

function nearest(box, x, y, event) {
  let best = -1, least = 100;
  for (let i = 0; i < x.at.length; i++) {
    const distance = (box.x(x.at[i] / LEVELS) - event.offsetX) ** 2
      + (box.y(y.at[i] / LEVELS) - event.offsetY) ** 2;
    if (distance < least) [best, least] = [i, distance];
  }
  return best;
}

for (const root of document.querySelectorAll(".scatter")) {
  const data = JSON.parse(root.querySelector("script").textContent);
  for (const colouring of data.colourings) colouring.groups = decode(colouring.groups);
  for (const column of data.panels.flat(2)) column.at = decode(column.at);
  const [kind, colour, across, up] = ["Scores", "Colour", "Across", "Up"].map(
    (name) => root.querySelector(`select[name=${name}]`),
  );
  const canvases = root.querySelectorAll("canvas"), legends = root.querySelectorAll(".legend");
  const pointed = root.querySelector(".pointed"), hint = pointed.textContent;
  const columns = (panel) => [across, up].map(
    (choice) => data.panels[panel][kind && !panel ? kind.selectedIndex : 0][choice.selectedIndex],
  );
  let picked = -1;

  const draw = () => canvases.forEach((canvas, panel) => {
    const density = Math.max(2, devicePixelRatio), [x, y] = columns(panel);
    canvas.width = canvas.clientWidth * density;
    canvas.height = canvas.clientHeight * density;
    const pen = canvas.getContext("2d"), box = frame(canvas);
    pen.scale(density, density);
    drawAxes(pen, box, x, y, [across.value, y ? up.value : "Samples"]);
    if (y) drawPoints(pen, box, x, y, data, picked);
    else drawHistogram(pen, box, x, data, picked);
  });

  canvases.forEach((canvas, panel) => canvas.addEventListener("pointermove", (event) => {
    const [x, y] = columns(panel), i = y ? nearest(frame(canvas), x, y, event) : -1;
    const label = i >= 0 && data.labels.length ? ` (${data.labels[data.groups[i]]})` : "";
    const remark = data.outliers.includes(i) ? ", an outlier" : "";
    pointed.textContent = i < 0 ? hint : data.names[i] + label + remark;
  }));
  const pick = (group) => {
    const chosen = colour ? colour.selectedIndex : 0;
    Object.assign(data, data.colourings[chosen]);
    picked = group;
    legends.forEach((legend, at) => { legend.hidden = at !== chosen; });
    [...legends[chosen].children].forEach((each, at) => each.setAttribute("aria-pressed", at === picked));
    draw();
  };
  for (const legend of legends) {
    [...legend.children].forEach((button, group) => {
      button.addEventListener("click", () => pick(picked === group ? -1 : group));
    });
  }
  up.selectedIndex = 1;
  root.addEventListener("change", (event) => pick(event.target === colour ? -1 : picked));
  addEventListener("resize", draw);
  pick(-1);
}
