// The flame graph: builds a tree from the samples that pass the filters. They are those of the chosen peak, if there is one.
function drawFlame(survived, atPeaks) {
  const [NODE, LABEL, REQUEST, KIND, GROUP, PLACE, BYTES, CAPTURE] = [0, 1, 2, 3, 4, 5, 6, 7];
  const LONGEST_WHOLE_ID = 83;
  const show = makeChart(byId("flame"), byId("detail"), "zoom");
  let frames, parents, frameOf, samples, ofRequests, captures, isOfAPeak;

  function takeSamples() {
    ({ frames, parents, frameOf, samples, ofRequests, captures } = state.peak === null ? survived : atPeaks);
    if (state.peak !== null) [samples, ofRequests] = [samples, ofRequests].map((all) => all.filter((one) => one[PLACE] === state.peak));
    isOfAPeak = state.peak !== null || Boolean(data.isOfAPeak);
    byId("flame-title").textContent = `Flame graph of ${isOfAPeak ? "what was live at the peak" : "surviving bytes"}`;
    // A peak's blocks have no verdict, and the capture does not keep their kinds apart.
    for (const id of ["group", "kind"]) byId(id).parentElement.hidden = isOfAPeak;
    for (const [id, field, among] of [["label", LABEL, samples], ["kind", KIND, isOfAPeak ? [] : samples], ["request-ids", REQUEST, ofRequests]]) {
      const values = [...new Set(among.map((sample) => sample[field]))].filter((value) => value !== null);
      const any = id === "request-ids" ? [] : [new Option("any", "")];
      byId(id).replaceChildren(...any, ...values.sort().map((value) => new Option(value, value)));
    }
  }

  state.watch(["peak"], takeSamples);
  const mostTelling = [0, 2, 3].find((group) => survived.samples.some((sample) => sample[GROUP] <= group)) ?? 3;
  byId("group").querySelector(`[value="${mostTelling}"]`).value = "";
  const withSamples = new Set(survived.samples.map((sample) => sample[PLACE]));

  function isShown([, owner, language]) {
    if (language === "native") return !state.get("hide-native");
    return owner === "user" || !state.get("hide-library");
  }

  // The capture has only the start of a long ID.
  const isCalled = (kept, id) => kept === id || (new Blob([kept]).size > LONGEST_WHOLE_ID && id.startsWith(kept));

  // Replicas may have requests with the same ID. The state's "of" says whose is meant, and otherwise it is the first's.
  function ofTheRequest() {
    const id = state.get("request").trim();
    const found = ofRequests.filter((one) => id.startsWith(one[REQUEST]) && isCalled(one[REQUEST], id));
    const having = [...new Set(found.map((one) => one[CAPTURE]))];
    const capture = having.find((at) => captures[at] === state.get("of")) ?? having[0];
    const others = having.length > 1 ? ` ${having.length} replicas have a request with this ID.` : "";
    byId("request-note").textContent = id && having.length && captures.length > 1 && !isOfAPeak ? `In ${captures[capture]}.${others}` : "";
    return found.filter((one) => one[CAPTURE] === capture);
  }

  function passing() {
    const [id, label, kind] = [state.get("request").trim(), state.get("label"), state.get("kind")];
    const own = ofTheRequest();
    const worst = isOfAPeak ? Infinity : Number(state.get("group") || mostTelling);
    const isOfTheFinding = (one) => one[PLACE] === state.finding;
    let chosen = samples.filter(state.finding === null ? (one) => one[GROUP] <= worst : isOfTheFinding);
    if (id) chosen = own;
    if (id && withSamples.has(state.finding)) chosen = chosen.filter(isOfTheFinding);
    return chosen.filter((one) => (!label || one[LABEL] === label) && (!kind || one[KIND] === kind));
  }

  function whyEmpty() {
    const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
    const [id, capture] = [state.get("request").trim(), captures.find((one) => one === state.get("of")) ?? captures[0]];
    if (isOfAPeak && !samples.length) return "No recorded block was live at this peak.";
    if (isOfAPeak && id && !ofTheRequest().length) return "That request is not among the largest that were in flight at this peak.";
    if (id && !ofTheRequest().length)
      return `No blocks of that request are on this page. If it left any, this draws them:\nleakblame flamegraph ${quoted(capture)} --request=${quoted(id)} -o request.html`;
    if (state.finding !== null && !withSamples.has(state.finding)) return "This finding has no recorded allocations to draw.";
    return "Nothing passes these filters.";
  }

  function draw() {
    const shown = frames.map(isShown);
    const byNode = d3.rollup(passing(), (some) => d3.sum(some, (one) => one[BYTES]), (one) => one[NODE]);
    function pathTo(node) {
      const path = [];
      for (let at = node; at; at = parents[at]) if (shown[frameOf[at]]) path.push(frameOf[at]);
      return state.get("invert") ? path : path.reverse();
    }
    const boxFor = (index) => ({ name: frames[index][0], owner: frames[index][1], source: frames[index][3] });
    byId("group").disabled = state.finding !== null || Boolean(state.get("request"));
    show(sumPaths([...byNode].map(([node, bytes]) => [pathTo(node), bytes]), boxFor), state.get("search"), byNode.size ? "" : whyEmpty());
  }

  const filters = ["group", "label", "kind", "request", "invert", "hide-library", "hide-native"];
  for (const id of filters) state.bind(id, { zoom: "" });
  state.bind("search");
  byId("controls").addEventListener("submit", (event) => event.preventDefault());
  state.watch([...filters, "of", "search", "finding", "peak", "width"], draw);
}
