// What the reader has chosen. It is kept in the URL, so that a link opens the same view. An empty value is the default.
const state = {
  values: new URLSearchParams(location.hash.slice(1)),
  listeners: [],

  get(name) {
    return this.values.get(name) ?? "";
  },

  set(changes) {
    for (const [name, value] of Object.entries(changes))
      if (value === "" || value === false) this.values.delete(name);
      else this.values.set(name, value);
    history.replaceState(null, "", `#${this.values}`);
    this.tell(Object.keys(changes));
  },

  // The same as `set`, as a step that the browser's Back button undoes.
  go(changes) {
    history.pushState(null, "", location.href);
    this.set(changes);
  },

  reset() {
    this.set(Object.fromEntries([...this.values.keys()].map((name) => [name, ""])));
  },

  // Calls `draw` now, and whenever one of the named values changes. The name "width" means the window's width.
  watch(names, draw) {
    this.listeners.push([names, draw]);
    draw();
  },

  tell(changed) {
    for (const [names, draw] of this.listeners) if (!changed || names.some((name) => changed.includes(name))) draw();
  },

  // Ties the control with this ID to the value of that name. A change to it also sets `also`.
  bind(id, also = {}) {
    const control = byId(id);
    const property = control.type === "checkbox" ? "checked" : "value";
    control.addEventListener("input", () => this.set({ ...also, [id]: control[property] }));
    this.watch([id], () => {
      const choices = control.type === "checkbox" ? ["true"] : control.options && [...control.options].map((one) => one.value);
      if (choices && !choices.includes(this.get(id))) this.values.delete(id);
      control[property] = this.get(id);
    });
  },

  // The index of the chosen peak, or null.
  get peak() {
    const place = Number(this.get("peak")) - 1;
    return data.peaks?.each[place] ? place : null;
  },

  // The index of the chosen finding, or null. A link that names a peak too is of the peak.
  get finding() {
    const place = Number(this.get("finding")) - 1;
    return data.findings?.[place] && this.peak === null ? place : null;
  },
};

const NOTHING_CHOSEN = { finding: "", peak: "", request: "", of: "", label: "", kind: "", zoom: "", "holder-zoom": "", filter: "" };

function showWhatIsChosen() {
  const chosen = state.get("request") || state.peak !== null ? byId("flame") : document.querySelector('.choose[aria-pressed="true"]');
  chosen?.focus({ preventScroll: true });
  chosen?.closest("article, li, section").scrollIntoView();
}

addEventListener("hashchange", () => {
  state.values = new URLSearchParams(location.hash.slice(1));
  state.tell();
  showWhatIsChosen();
});
let lastWidth = innerWidth;
addEventListener("resize", () => {
  // Nothing can be drawn in a window that is collapsed to almost no width.
  if (innerWidth > 200 && lastWidth !== (lastWidth = innerWidth)) state.tell(["width"]);
});
