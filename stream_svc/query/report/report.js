"use strict";
const MOST_LINES = 6;
const charts = JSON.parse(document.getElementById("chart-data").textContent);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// plotly.js reads tags, links included, in every label.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// In lines of at most `most` characters, broken after a space or a mark where there is one.
function wrapped(text, most) {
  const pattern = new RegExp(`.{1,${most}}$|.{${most >> 1},${most - 1}}[\\s_/.,-]|.{${most}}`, "gu");
  const lines = text.match(pattern) ?? [];
  // The table beside the chart has the whole of a name that would fill the screen.
  if (lines.length > MOST_LINES) lines.splice(MOST_LINES - 2, lines.length - MOST_LINES + 1, "…");
  return lines.map(asText);
}

function axis(more) {
  return { gridcolor: colour("line"), linecolor: colour("line"), zeroline: false, automargin: true, ...more };
}

function load(chart, width) {
  const toTheEnd = (values) => [...values, values.at(-1)]; // so that the last step has its width
  const line = { x: [...chart.times, chart.end], mode: "lines", hovertemplate: "%{y:,.1f}" };
  const own = colour(chart.colour);
  const traces = [
    { ...line, name: "in use", y: toTheEnd(chart.used), fill: "tozeroy", fillcolor: `${own}30`, line: { color: own, width: 1.5, shape: "hv" } },
  ];
  if (chart.capacity) {
    traces.push({ ...line, name: "capacity", y: toTheEnd(chart.capacity), line: { color: colour("quiet"), width: 1.5, dash: "dot", shape: "hv" } });
  }
  return [traces, {
    height: 250,
    hovermode: "x unified",
    showlegend: Boolean(chart.capacity),
    xaxis: axis({ type: "date", showgrid: false, showline: true, nticks: width < 420 ? 4 : 7, tickangle: 0 }),
    yaxis: axis({ rangemode: "tozero", fixedrange: true, ticklabelstandoff: 6 }),
  }];
}

function bars(chart, width) {
  const places = chart.labels.map((_, place) => place);
  const side = chart.stacked ? 1 : chart.series.length;
  const traces = chart.series.map((series) => ({
    type: "bar",
    orientation: "h",
    name: series.name,
    x: series.values,
    y: places,
    marker: { color: colour(series.colour), line: { width: 0 }, cornerradius: chart.stacked ? 0 : 2 },
    hoverinfo: "text",
    hovertext: places.map((n) => `${wrapped(chart.labels[n], 60).join("<br>")}<br>${series.name}: ${series.texts[n]}`),
  }));
  const labels = chart.labels.map((label) => wrapped(label, width < 420 ? 20 : 30));
  const ticktext = labels.map((lines) => lines.join("<br>"));
  const pitch = Math.max(26, 10 + 9 * side, ...labels.map((lines) => 8 + 16 * lines.length));
  return [traces, {
    height: 36 + (chart.legend ? 56 : 0) + places.length * pitch,
    barmode: chart.stacked ? "stack" : "group",
    bargap: 1 - Math.max(18, 7 + 6 * side) / pitch,
    showlegend: chart.legend,
    xaxis: axis({ rangemode: "tozero", fixedrange: true, nticks: width < 420 ? 4 : 6, tickangle: 0, title: { text: chart.unit, standoff: 6, font: { size: 12 } } }),
    yaxis: axis({ tickvals: places, ticktext, range: [places.length - 0.5, -0.5], fixedrange: true, showgrid: false, ticklabelstandoff: 8, tickfont: { color: colour("text") } }),
  }];
}

function columns(chart, width) {
  const traces = chart.series.map((series) => ({
    type: "bar",
    name: wrapped(series.name, 30).join("<br>"),
    x: chart.labels,
    y: series.values,
    marker: { color: colour(series.colour), line: { width: 0 } },
    customdata: series.texts,
    hovertemplate: "%{customdata}",
  }));
  // On an axis of dates, a day or a month with no usage keeps its place.
  const time = { day: { type: "date" }, month: { type: "date", tickformat: "%Y-%m", dtick: `M${Math.ceil(chart.labels.length / 4)}` } };
  return [traces, {
    height: chart.legend ? 320 : 250,
    barmode: "stack",
    hovermode: "x unified",
    showlegend: chart.legend,
    xaxis: axis({ type: "category", showgrid: false, showline: true, nticks: width < 420 ? 4 : 6, tickangle: 0, ...time[chart.unit] }),
    yaxis: axis({ rangemode: "tozero", fixedrange: true, ticklabelstandoff: 6 }),
  }];
}

function scalable(place) {
  for (const svg of place.querySelectorAll(".main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
  }
}

function draw() {
  const family = getComputedStyle(document.body).fontFamily;
  const drawn = [...document.querySelectorAll(".chart")].map((place) => {
    const chart = charts[place.id.replace("chart-", "")];
    const [traces, layout] = { load, bars, columns }[chart.kind](chart, place.clientWidth);
    place.style.height = `${layout.height}px`;
    return Plotly.react(place, traces, {
      margin: { l: 8, r: 16, t: layout.showlegend ? 30 : 4, b: 24 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { family, size: 12, color: colour("quiet") },
      legend: { orientation: "h", traceorder: "normal", x: 0, y: 1, yanchor: "bottom" },
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { family, color: colour("text") } },
      ...layout,
    }, { displayModeBar: false, responsive: true }).then(() => {
      scalable(place);
      place.removeAllListeners("plotly_afterplot");
      place.on("plotly_afterplot", () => scalable(place));
    });
  });
  Promise.all(drawn).then(() => { document.body.dataset.drawn = "true"; });
}

matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
