// The flame graph: builds a tree from the samples that pass the filters, and hands it to d3-flame-graph.
function drawFlame({ frames, parents, frameOf, samples }) {
  const [NODE, LABEL, REQUEST, KIND, GROUP, BYTES] = [0, 1, 2, 3, 4, 5];
  const HUES = { user: 14, library: 42, standard: 58, native: 200 };
  const control = (id) => document.getElementById(id);
  const holder = control("flame");
  let chart, chosen, total;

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
    const root = { name: "all", value: 0, children: [], byFrame: new Map() };
    for (const [node, bytes] of d3.rollup(passing, (some) => d3.sum(some, (one) => one[BYTES]), (one) => one[NODE])) {
      const path = [];
      for (let at = node; at; at = parents[at]) if (shown[frameOf[at]]) path.push(frameOf[at]);
      if (!control("invert").checked) path.reverse();
      let box = root;
      box.value += bytes;
      for (const index of path) {
        if (!box.byFrame.has(index)) {
          const [name, owner, , source] = frames[index];
          box.byFrame.set(index, { name, owner, source, value: 0, children: [], byFrame: new Map() });
          box.children.push(box.byFrame.get(index));
        }
        box = box.byFrame.get(index);
        box.value += bytes;
      }
    }
    return root;
  }

  // Boxes too thin to see would cost more than all the rest.
  function prune(box) {
    box.children = box.children.filter((child) => child.value > total / 20000);
    box.children.forEach(prune);
    return box;
  }

  const describe = ({ data }) =>
    `${data.name}: ${formatSize(data.value)}, ${((100 * data.value) / total).toFixed(1)}%\n${data.source || ""}`;
  const tell = (text) => (control("detail").textContent = text);

  function colour(box) {
    if (box.highlight) return "#e879f9";
    const hue = HUES[box.data.owner];
    return `hsl(${hue ?? 0}, ${hue ? 85 : 0}%, ${68 + (box.data.name.length % 12)}%)`;
  }

  function search() {
    if (control("search").value) chart.search(control("search").value);
    else chart.clear();
  }

  function draw() {
    const root = tree();
    total = root.value;
    holder.replaceChildren();
    tell(total ? `${formatSize(total)}. Click a frame to zoom, or use the arrow keys and Enter.` : "Nothing passes these filters.");
    if (!total) return;
    chart = flamegraph.default()
      .width(holder.clientWidth).cellHeight(19).minFrameSize(1.5).inverted(true).resetHeightOnZoom(true)
      .transitionDuration(0)
      .sort((a, b) => b.data.value - a.data.value)
      .setLabelHandler(describe)
      .setDetailsHandler((text) => text && tell(text))
      .setColorMapper(colour)
      .setSearchMatch((box, term) => box.data.name.toLowerCase().includes(term.toLowerCase()))
      .setSearchHandler((found, bytes) => found.length && tell(`${formatSize(bytes)} match the search.`));
    d3.select(holder).datum(prune(root)).call(chart);
    chosen = d3.select(holder).select("g.frame").datum().ancestors().at(-1);
    if (control("search").value) search();
  }

  holder.addEventListener("keydown", (event) => {
    if (!total) return;
    const siblings = chosen.parent?.children ?? [chosen];
    const moves = {
      ArrowDown: () => chosen.children?.[0],
      ArrowUp: () => chosen.parent,
      ArrowLeft: () => siblings[siblings.indexOf(chosen) - 1],
      ArrowRight: () => siblings[siblings.indexOf(chosen) + 1],
      Enter: () => void chart.zoomTo(chosen),
      Escape: () => void chart.resetZoom(),
    };
    if (!(event.key in moves)) return;
    event.preventDefault();
    chosen = moves[event.key]() ?? chosen;
    d3.select(holder).selectAll("g.frame").classed("chosen", (box) => box === chosen);
    holder.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
    tell(describe(chosen));
  });
  control("controls").addEventListener("change", (event) => event.target.id === "search" || draw());
  control("controls").addEventListener("submit", (event) => event.preventDefault());
  control("search").addEventListener("input", () => total && search());
  control("reset").addEventListener("click", () => total && chart.resetZoom());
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
