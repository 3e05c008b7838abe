// The second flame graph: each holder's path from its root, then the lines that fill it.
function drawHolders({ boxes, samples }) {
  const control = (id) => document.getElementById(id);
  control("holders").hidden = false;
  const chart = makeChart(control("holder-flame"), control("holder-detail"));
  control("holder-group").value = samples.some(([, group]) => group === 0) ? 0 : 2;

  function draw() {
    const passing = samples.filter(([, group]) => group <= Number(control("holder-group").value));
    const boxFor = (key) => ({ name: boxes[key][0], owner: boxes[key][1], source: boxes[key][2] });
    chart.show(sumPaths(passing.map(([path, , bytes]) => [path, bytes]), boxFor));
  }

  control("holder-group").addEventListener("change", draw);
  addEventListener("resize", draw);
  draw();
}
