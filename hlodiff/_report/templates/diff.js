"use strict";
// Everything can be read without this script. It adds filtering, sorting, keys and a memory of the place.
(() => {
  document.documentElement.classList.add("scripted");
  const byId = (id) => document.getElementById(id);
  const [table, form, search, count, unhide] = ["table", "filters", "search", "count", "unhide"].map(byId);
  const [status, scope, module] = ["status", "scope", "module"].map(byId);
  const fields = [search, status, scope, module];
  const groups = [...table.tBodies];
  const headers = [...table.tHead.rows[0].cells];
  const STOPS = ".finding, .opener";
  let sorted = groups;
  let sorting = null; // [column, descending]
  let cursor = null; // where `j` and `k` go on from

  // Searching

  const wordsOf = (text) => text.toLowerCase().replaceAll("%", "").split(/[\s,]+/).filter(Boolean);
  const moduleNames = new Map([...module.options].map((option) => [option.value, option.dataset.names ?? ""]));
  const index = new Map();

  function indexed(group) {
    if (!index.has(group)) {
      const cells = [...group.rows[0].cells].map((cell) => cell.textContent);
      const names = wordsOf(group.dataset.names);
      const row = [...cells, ...names, moduleNames.get(group.dataset.module)].join(" ").toLowerCase();
      index.set(group, { names, row, hlo: group.querySelector(":not(.example) > .hlo")?.textContent.toLowerCase() ?? "" });
    }
    return index.get(group);
  }

  // How well a group matches, best first. `fusion` is also the name of `fusion.3`, but a lesser one.
  const [NAME, STEM, IN_NAME, IN_ROW, IN_HLO, NONE] = [0, 1, 2, 3, 4, 5];

  function match(group, term) {
    const { names, row, hlo } = indexed(group);
    if (names.includes(term)) return NAME;
    if (names.some((name) => name.startsWith(`${term}.`))) return STEM;
    if (names.some((name) => name.includes(term))) return IN_NAME;
    return row.includes(term) ? IN_ROW : hlo.includes(term) ? IN_HLO : NONE;
  }

  function passesMenus({ dataset }) {
    if (status.value === "differing" ? dataset.status === "same" : status.value && dataset.status !== status.value) return false;
    if (module.value && dataset.module !== module.value) return false;
    return !scope.value || `${dataset.scope}/`.startsWith(`${scope.value}/`);
  }

  function filter() {
    const terms = wordsOf(search.value);
    const ranks = new Map(groups.map((group) => [group, terms.length ? Math.max(...terms.map((term) => match(group, term))) : IN_ROW]));
    const best = Math.min(...ranks.values());
    let withheld = 0;
    for (const [group, rank] of ranks) {
      // A kernel that is asked for by its name is shown whatever the menus say.
      const shown = rank < NONE && (passesMenus(group) || (rank === best && rank <= STEM));
      withheld += terms.length && rank < NONE && !shown ? 1 : 0;
      group.hidden = !shown;
    }
    const order = sorting ? sorted : [...sorted].sort((a, b) => ranks.get(a) - ranks.get(b));
    if (order.some((group, n) => group !== table.tBodies[n])) table.append(...order);
    count.value = `${groups.filter((group) => !group.hidden).length} of ${groups.length} groups`;
    unhide.hidden = !withheld;
    unhide.textContent = `Show ${withheld} more ${withheld === 1 ? "match" : "matches"} hidden by the filters`;
  }

  function sort(by) {
    sorting = by;
    sorted = groups;
    for (const header of headers) header.removeAttribute("aria-sort");
    if (!by) return;
    const [column, descending] = by;
    const numeric = headers[column].classList.contains("number");
    const collator = new Intl.Collator("en", { numeric: true });
    const key = ({ rows, dataset }) => (numeric ? rows[0].cells[column].dataset.key : column ? rows[0].cells[column].textContent : dataset.status);
    headers[column].setAttribute("aria-sort", descending ? "descending" : "ascending");
    sorted = [...groups].sort((a, b) => (numeric ? key(a) - key(b) : collator.compare(key(a), key(b))) * (descending ? -1 : 1));
  }

  // Opening

  function setOpen(group, open) {
    group.classList.toggle("open", open);
    group.querySelector(".opener").setAttribute("aria-expanded", open);
    if (!open || group.querySelector(".copy")) return;
    const cell = group.rows[1].cells[0];
    const like = cell.querySelector(".like");
    if (like) {
      const parts = byId(like.hash.slice(1)).querySelectorAll(".detail > td > :is(.pictures, .hlo)");
      const example = Object.assign(document.createElement("div"), { className: "example" });
      example.append(...[...parts].map((part) => part.cloneNode(true)));
      cell.append(example);
    }
    cell.prepend(Object.assign(document.createElement("a"), { className: "copy", href: `#${group.id}`, textContent: "Copy link" }));
  }

  function toggle(group) {
    const open = !group.classList.contains("open");
    setOpen(group, open);
    cursor = group.querySelector(".opener");
    const current = open ? group : location.hash === `#${group.id}` && table.querySelector("tbody.open:not([hidden])");
    remember(current ? `#${current.id}` : current === null ? location.href.split("#")[0] : undefined);
  }

  async function copy(link) {
    remember(link.hash);
    try {
      await navigator.clipboard.writeText(link.href);
      link.textContent = "Copied";
    } catch {
      link.textContent = "Copy it from the address bar";
    }
    setTimeout(() => (link.textContent = "Copy link"), 3000);
  }

  function reveal(hash) {
    const target = byId(hash.slice(1));
    if (!target) return;
    if (groups.includes(target)) {
      if (target.hidden) {
        for (const field of fields) field.value = "";
        filter();
      }
      setOpen(target, true);
    }
    for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
    for (const marked of document.querySelectorAll(".here")) marked.classList.remove("here");
    target.classList.add("here");
    target.scrollIntoView({ block: target.matches(".marked") ? "center" : "start" }); // a line needs its neighbours
    cursor = target.querySelector(".opener, summary.row") ?? target;
    if (cursor.tabIndex < 0) cursor.tabIndex = -1;
    cursor.focus({ preventScroll: true });
  }

  // History. Each entry holds the filters, what is open and the place, so that Back returns to all three.

  function remember(address, method = "replaceState") {
    const open = [...table.querySelectorAll("tbody.open")].map((group) => group.id);
    const state = { values: fields.map((field) => field.value), sorting, open, top: scrollY };
    try {
      history[method](state, "", address);
    } catch {
      // A sandboxed frame has no history, and the page works without.
    }
  }

  function restore(state) {
    if (state) {
      fields.forEach((field, n) => (field.value = state.values[n]));
      sort(state.sorting);
      for (const group of groups) setOpen(group, state.open.includes(group.id));
    }
    filter();
    cursor = null;
    if (!state) return reveal(location.hash);
    document.activeElement.blur();
    scrollTo(0, state.top);
  }

  function follow(link) {
    remember();
    remember(link.hash, link.hash === location.hash ? "replaceState" : "pushState");
    if (link.dataset.module) {
      for (const field of fields) field.value = field === module ? link.dataset.module : "";
      filter();
    }
    reveal(link.hash);
    remember();
  }

  // Keys

  function step(by) {
    const stops = [...document.querySelectorAll(STOPS)].filter((stop) => !stop.closest("[hidden], details:not([open])"));
    const isOnScreen = (element) => {
      const { top, bottom } = element.getBoundingClientRect();
      return bottom > 0 && top < innerHeight;
    };
    const place = [document.activeElement, cursor].find((it) => it && it !== document.body && isOnScreen(it));
    const from = place?.closest(STOPS) ?? place?.closest("#table > tbody")?.querySelector(".opener") ?? place;
    const lies = by > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
    const isAhead = (stop) => (from ? from.compareDocumentPosition(stop) & lies : stop.getBoundingClientRect().top * by >= 0);
    const next = by > 0 ? stops.find(isAhead) : stops.findLast(isAhead);
    if (next) (cursor = next).focus();
  }

  function press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { key, target } = event;
    const fold = target.matches(".finding") && target.querySelector("details");
    if (key === "Escape" && form.contains(target)) {
      if (target === search) search.value = "";
      filter();
      remember();
      (cursor = target).blur();
    } else if (key === "Enter" && target === search) step(1);
    else if (target.matches("input, select")) return;
    else if (key === "/") search.focus();
    else if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
    else if (key === "Enter" && fold) fold.open = !fold.open;
    else return;
    event.preventDefault();
  }

  function click(event) {
    const link = event.target.closest("a");
    const row = event.target.closest("#table > tbody > tr:first-child");
    if (event.defaultPrevented || (link && (event.ctrlKey || event.metaKey || event.shiftKey))) return;
    if (link?.matches(".copy")) copy(link);
    else if (link && !link.matches(".opener")) follow(link);
    else if (row && (link || getSelection().isCollapsed)) toggle(row.parentElement);
    else return;
    event.preventDefault();
  }

  function highlightPair(event) {
    const node = event.target.closest?.(".node");
    const pair = node && [...node.classList].find((name) => name.startsWith("pair"));
    if (!pair) return;
    for (const twin of node.closest(".pictures").querySelectorAll(`.${pair}`)) {
      twin.classList.toggle("lit", event.type === "mouseover");
    }
  }

  headers.forEach((header, column) => {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    header.addEventListener("click", () => {
      sort([column, sorting?.[0] === column ? !sorting[1] : header.classList.contains("number")]);
      filter();
      remember();
      cursor = header;
    });
  });
  for (const group of groups) setOpen(group, false);
  for (const pane of document.querySelectorAll(".panes pre")) {
    const toLoop = () => pane.scrollTo(0, (pane.querySelector(".loops")?.offsetTop ?? 0) - pane.clientHeight / 4);
    pane.closest("details").addEventListener("toggle", toLoop);
    toLoop();
  }
  unhide.addEventListener("click", () => {
    status.value = scope.value = module.value = "";
    form.dispatchEvent(new Event("input"));
    cursor = search;
  });
  form.addEventListener("input", () => {
    filter();
    remember();
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  document.addEventListener("click", click);
  document.addEventListener("keydown", press);
  document.addEventListener("mouseover", highlightPair);
  document.addEventListener("mouseout", highlightPair);
  document.addEventListener("scrollend", () => remember());
  window.addEventListener("beforeunload", () => remember());
  window.addEventListener("popstate", (event) => restore(event.state));
  // Browsers put back the values of a form only after scripts have run.
  window.addEventListener("pageshow", filter);
  history.scrollRestoration = "manual";
  form.hidden = false;
  restore(history.state);
})();
