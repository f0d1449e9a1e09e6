// Draws each chart, one at a time so that the page answers meanwhile.
"use strict";

const chartOptions = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  doubleClick: "reset",
  // Named one by one, since the default set may link to online services.
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
};

// Printing gives no time to draw again, but a picture with a view box scales to the paper.
function makeScalable(chart) {
  for (const picture of chart.querySelectorAll(".main-svg")) {
    picture.setAttribute("viewBox", `0 0 ${picture.getAttribute("width")} ${picture.getAttribute("height")}`);
  }
}

async function drawCharts() {
  for (const chart of document.querySelectorAll(".chart")) {
    const { data, layout } = JSON.parse(chart.nextElementSibling.textContent);
    await Plotly.newPlot(chart, data, layout, { ...chartOptions, displayModeBar: layout.xaxis ? "hover" : false });
    chart.on("plotly_afterplot", () => makeScalable(chart));
    makeScalable(chart);
    chart.removeAttribute("aria-busy");
    await new Promise((resume) => setTimeout(resume));
  }
}

drawCharts();
