"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const PAGE = 50;
const FLAGS = {
  copy: ["Source copy", "Over 90% of the winner's words are in the source"],
  hallucination: ["Hallucination", "chrF under 15 against the reference, or else the other candidates"],
  numbers: ["Changed numbers", "The winner's numbers differ from the source's"],
  cut: ["Cut off", "The length limit ended the winner"],
  agreement: ["Low agreement", "Mean chrF under 50 against the other candidates"],
};
const state = { flag: null, query: "", page: 0 };
const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });

// Strings become text nodes, so nothing in the data is ever read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
const text = (tag, ...children) => element(tag, { className: "text", dir: "auto" }, ...children);
const winner = (segment) => segment.candidates[0][0];
const figure = (value) => value.toPrecision(4);
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

// The candidate's words, marked where they leave its longest common subsequence with the winner.
function difference(candidate, best) {
  const [a, b] = [candidate, best].map((s) => Array.from(segmenter.segment(s), (part) => part.segment));
  if (a.length * b.length > 4e6) return [candidate];
  const common = Array.from({ length: a.length + 1 }, () => new Uint32Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--)
    for (let j = b.length - 1; j >= 0; j--)
      common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + (a[i].trim() ? 3 : 1) : Math.max(common[i + 1][j], common[i][j + 1]);
  const parts = [];
  let changed = null;
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    if (a[i] === b[j]) {
      parts.push(a[i++]);
      j++;
      changed = null;
      continue;
    }
    if (!changed) parts.push((changed = element("mark", {})));
    if (j === b.length || (i < a.length && common[i + 1][j] >= common[i][j + 1])) changed.append(a[i++]);
    else j++;
  }
  return parts;
}

function heatMap({ low, high, shades }) {
  const cells = Uint8Array.from(atob(shades), (c) => c.charCodeAt(0));
  const size = Math.sqrt(cells.length);
  const canvas = element("canvas", { width: size, height: size });
  const pen = canvas.getContext("2d");
  cells.forEach((shade, cell) => {
    pen.fillStyle = `hsl(217 70% ${97 - (70 * (data.lowerIsBetter ? 255 - shade : shade)) / 255}%)`;
    pen.fillRect(cell % size, Math.floor(cell / size), 1, 1);
  });
  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const [row, column] = [offsetY, offsetX].map((x) => Math.min(Math.floor((Math.max(x, 0) * size) / canvas.clientWidth), size - 1));
    canvas.title = `${row + 1} against ${column + 1}: about ${figure(low + ((high - low) * cells[row * size + column]) / 255)}`;
  };
  const caption = `Utility of the best ${size} (rows) against each other, from ${figure(low)} to ${figure(high)}. Darker is better.`;
  return element("figure", {}, canvas, element("figcaption", {}, caption));
}

function pool(segment) {
  const row = (tag, ...cells) => element("tr", {}, ...cells.map((cell) => (cell instanceof Node ? cell : element(tag, {}, cell))));
  const table = element("table", {}, row("th", "Rank", "Utility", "Count", `${segment.distinct} distinct of ${segment.size}`));
  if (segment.reference !== null) table.append(row("td", "Ref.", "", "", text("td", segment.reference)));
  segment.candidates.forEach(([candidate, count, score], rank) =>
    table.append(row("td", rank + 1, figure(score), count, text("td", ...difference(candidate, winner(segment))))));
  return element("div", { className: "pool" }, table, heatMap(segment.heat));
}

function entry(segment) {
  const flags = segment.flags.map((flag) => element("span", { className: "flag" }, FLAGS[flag][0]));
  const summary = element("summary", {},
    element("span", { className: "dim" }, segment.number), text("span", segment.source ?? ""),
    text("span", winner(segment)), element("span", {}, figure(segment.candidates[0][2]), ...flags));
  const details = element("details", {}, summary);
  details.addEventListener("toggle", () => details.append(pool(segment)), { once: true });
  return details;
}

function show(change) {
  Object.assign(state, { page: 0 }, change);
  const found = data.segments.filter((segment) =>
    (!state.flag || segment.flags.includes(state.flag)) && `${segment.source ?? ""}\n${winner(segment)}`.toLowerCase().includes(state.query));
  const first = state.page * PAGE, shown = found.slice(first, first + PAGE);
  byId("segments").replaceChildren(...shown.map(entry));
  byId("position").textContent = found.length ? `${first + 1} to ${first + shown.length} of ${found.length}` : "No segment matches";
  byId("previous").disabled = !state.page;
  byId("next").disabled = first + PAGE >= found.length;
  for (const button of byId("filters").querySelectorAll("button")) button.ariaPressed = button.value === state.flag;
}

function totals(segments) {
  const rows = [["Segments", segments.length]];
  if (segments.length) {
    rows.push(["Mean expected utility", figure(sum(segments, (s) => s.candidates[0][2]) / segments.length)]);
    rows.push(["Pool diversity: distinct texts", `${Math.round((100 * sum(segments, (s) => s.distinct)) / sum(segments, (s) => s.size))}%`]);
  }
  for (const side of ["source", "reference"]) {
    const known = segments.filter((s) => s[side]);
    if (known.length) rows.push([`Length ratio to the ${side}`, (sum(known, (s) => winner(s).length) / sum(known, (s) => s[side].length)).toFixed(3)]);
  }
  return rows.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
}

data.segments.forEach((segment, index) => (segment.number = index + 1));
byId("settings").textContent = `${data.metric}, strategy ${data.strategy}`;
byId("totals").append(...totals(data.segments));
for (const [flag, [name, title]] of Object.entries(FLAGS)) {
  const onclick = () => show({ flag: state.flag === flag ? null : flag });
  byId("filters").append(element("button", { value: flag, title, onclick }, `${name} (${sum(data.segments, (s) => s.flags.includes(flag))})`));
}
byId("search").oninput = (event) => show({ query: event.target.value.toLowerCase() });
for (const [id, step] of [["previous", -1], ["next", 1]]) byId(id).onclick = () => { show({ page: state.page + step }); scrollTo(0, 0); };
show({});
