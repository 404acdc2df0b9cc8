"use strict";
const charts = JSON.parse(document.getElementById("chart-data").textContent);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// plotly.js reads tags, links included, in every label.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function shortened(text, most) {
  const characters = [...text];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : text;
}

function axis(more) {
  return { gridcolor: colour("line"), linecolor: colour("line"), zeroline: false, automargin: true, ...more };
}

function load(chart, width) {
  const line = { x: chart.times, mode: chart.times.length > 1 ? "lines" : "markers", hovertemplate: "%{y:,.1f}" };
  const own = colour(chart.colour);
  const traces = [
    { ...line, name: "in use", y: chart.used, fill: "tozeroy", fillcolor: `${own}30`, line: { color: own, width: 1.5, shape: "hv" } },
  ];
  if (chart.capacity) {
    traces.push({ ...line, name: "capacity", y: chart.capacity, line: { color: colour("quiet"), width: 1.5, dash: "dot", shape: "hv" } });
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
    hovertext: places.map((n) => `${asText(shortened(chart.labels[n], 80))}<br>${series.name}: ${series.texts[n]}`),
  }));
  const ticktext = chart.labels.map((label) => asText(shortened(label, width < 420 ? 16 : 26)));
  return [traces, {
    height: 36 + (chart.legend ? 56 : 0) + places.length * Math.max(26, 10 + 9 * side),
    barmode: chart.stacked ? "stack" : "group",
    bargap: 0.3,
    showlegend: chart.legend,
    xaxis: axis({ rangemode: "tozero", fixedrange: true, nticks: width < 420 ? 4 : 6, tickangle: 0, title: { text: chart.unit, standoff: 6, font: { size: 12 } } }),
    yaxis: axis({ tickvals: places, ticktext, range: [places.length - 0.5, -0.5], fixedrange: true, showgrid: false, ticklabelstandoff: 8, tickfont: { color: colour("text") } }),
  }];
}

function draw() {
  const family = getComputedStyle(document.body).fontFamily;
  const drawn = [...document.querySelectorAll(".chart")].map((place) => {
    const chart = charts[place.id.replace("chart-", "")];
    const [traces, layout] = { load, bars }[chart.kind](chart, place.clientWidth);
    place.style.height = `${layout.height}px`;
    return Plotly.react(place, traces, {
      margin: { l: 8, r: 16, t: layout.showlegend ? 30 : 4, b: 24 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { family, size: 12, color: colour("quiet") },
      legend: { orientation: "h", traceorder: "normal", x: 0, y: 1, yanchor: "bottom" },
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { family, color: colour("text") } },
      ...layout,
    }, { displayModeBar: false, responsive: true });
  });
  Promise.all(drawn).then(() => { document.body.dataset.drawn = "true"; });
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
