// The flame graph: builds a tree from the samples that pass the filters.
function drawFlame({ frames, parents, frameOf, samples }) {
  const [NODE, LABEL, REQUEST, KIND, GROUP, BYTES] = [0, 1, 2, 3, 4, 5];
  const control = (id) => document.getElementById(id);
  const chart = makeChart(control("flame"), control("detail"));

  for (const [id, field] of [["label", LABEL], ["kind", KIND], ["request-ids", REQUEST]]) {
    const values = [...new Set(samples.map((sample) => sample[field]))].filter((value) => value !== null);
    for (const value of values.sort()) control(id).append(new Option(value, value));
  }
  control("group").value = [0, 2, 3].find((group) => samples.some((sample) => sample[GROUP] <= group)) ?? 3;

  function isShown([, owner, language]) {
    if (language === "native") return !control("hide-native").checked;
    return owner === "user" || !control("hide-library").checked;
  }

  function tree() {
    const wanted = [["label", LABEL], ["kind", KIND], ["request", REQUEST]]
      .map(([id, field]) => [control(id).value, field])
      .filter(([value]) => value);
    const worst = Number(control("group").value);
    const passing = samples.filter((one) => one[GROUP] <= worst && wanted.every(([value, field]) => one[field] === value));
    const shown = frames.map(isShown);
    const byNode = d3.rollup(passing, (some) => d3.sum(some, (one) => one[BYTES]), (one) => one[NODE]);
    function pathTo(node) {
      const path = [];
      for (let at = node; at; at = parents[at]) if (shown[frameOf[at]]) path.push(frameOf[at]);
      return control("invert").checked ? path : path.reverse();
    }
    const boxFor = (index) => ({ name: frames[index][0], owner: frames[index][1], source: frames[index][3] });
    return sumPaths([...byNode].map(([node, bytes]) => [pathTo(node), bytes]), boxFor);
  }

  const search = () => chart.search(control("search").value);

  function draw() {
    chart.show(tree());
    if (control("search").value) search();
  }

  control("controls").addEventListener("change", (event) => event.target.id === "search" || draw());
  control("controls").addEventListener("submit", (event) => event.preventDefault());
  control("search").addEventListener("input", search);
  control("reset").addEventListener("click", chart.resetZoom);
  addEventListener("resize", draw);
  draw();

  return function showRequest(id) {
    control("request").value = id;
    control("label").value = control("kind").value = "";
    control("group").value = 3;
    draw();
    control("flame-section").scrollIntoView();
  };
}
