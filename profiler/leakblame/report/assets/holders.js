// The second flame graph: each holder's path from its root, then the lines that fill it.
function drawHolders({ boxes, samples }) {
  byId("holders").hidden = false;
  const show = makeChart(byId("holder-flame"), byId("holder-detail"), "holder-zoom");
  const mostTelling = samples.some(([, group]) => group === 0) ? 0 : 3;
  byId("holder-group").querySelector(`[value="${mostTelling}"]`).value = "";

  function draw() {
    const worst = Number(state.get("holder-group") || mostTelling);
    const passing = samples.filter(([, group, finding]) => (state.finding === null ? group <= worst : finding === state.finding));
    const boxFor = (key) => ({ name: boxes[key][0], owner: boxes[key][1], source: boxes[key][2] });
    byId("holder-group").disabled = state.finding !== null;
    show(sumPaths(passing.map(([path, , , bytes]) => [path, bytes]), boxFor), "", "Nothing here has a holder.");
  }

  state.watch(["peak", "request", "label", "kind"], () => {
    const ignored = ["request", "label", "kind"].filter((name) => state.get(name));
    if (state.peak !== null) ignored.unshift("peak");
    byId("holder-note").textContent = ignored.length ? `This graph is not narrowed to the chosen ${ignored.join(" or ")}.` : "";
  });
  state.bind("holder-group", { "holder-zoom": "" });
  state.watch(["holder-group", "finding", "width"], draw);
}
