"use strict";
// Everything can be read without this script. It adds filtering, sorting and keys.
(() => {
  document.documentElement.classList.add("scripted");
  const [table, form, status, scope, search, count] =
    ["table", "filters", "status", "scope", "search", "count"].map((id) => document.getElementById(id));
  const groups = [...table.tBodies];
  const words = new Map(groups.map((group) => [group, [...group.rows[0].cells].map((cell) => cell.textContent).join(" ").toLowerCase()]));

  function fits(group, terms) {
    const data = group.dataset;
    if (status.value === "differing" ? data.status === "same" : status.value && data.status !== status.value) return false;
    if (scope.value && !`${data.scope}/`.startsWith(`${scope.value}/`)) return false;
    return terms.every((term) => words.get(group).includes(term) || instructions(group).includes(term));
  }

  function instructions(group) {
    return group.querySelector(".hlo")?.textContent.toLowerCase() ?? "";
  }

  function filter() {
    const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const group of groups) group.hidden = !fits(group, terms);
    count.value = `${groups.filter((group) => !group.hidden).length} of ${groups.length} groups`;
  }

  function sortBy(header) {
    const numeric = header.classList.contains("number");
    const was = header.getAttribute("aria-sort");
    const descending = was ? was === "ascending" : numeric;
    for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const collator = new Intl.Collator("en", { numeric: true });
    const keyed = groups.map((group) => {
      const cell = group.rows[0].cells[header.cellIndex];
      return { group, key: numeric ? Number(cell.dataset.key) : header.cellIndex ? cell.textContent : group.dataset.status };
    });
    keyed.sort((a, b) => (numeric ? a.key - b.key : collator.compare(a.key, b.key)) * (descending ? -1 : 1));
    table.append(...keyed.map((entry) => entry.group));
  }

  function setOpen(group, open) {
    group.classList.toggle("open", open);
    group.querySelector(".opener")?.setAttribute("aria-expanded", open);
  }

  function reveal(hash) {
    const target = document.getElementById(hash.slice(1));
    if (!target) return;
    if (words.has(target)) {
      if (target.hidden) {
        status.value = scope.value = search.value = "";
        filter();
      }
      setOpen(target, true);
    }
    target.closest("details")?.setAttribute("open", "");
    target.querySelector(":scope > details")?.setAttribute("open", "");
    target.scrollIntoView();
    (target.querySelector(".opener") ?? target).focus({ preventScroll: true });
  }

  function step(by) {
    const stops = [...document.querySelectorAll(".finding, .opener")]
      .filter((stop) => !stop.closest("[hidden], details:not([open])"));
    const at = stops.indexOf(document.activeElement.closest(".finding, .opener"));
    stops[Math.max(at + by, 0)]?.focus();
  }

  function light(event) {
    const node = event.target.closest?.(".node");
    const pair = node && [...node.classList].find((name) => name.startsWith("pair"));
    if (!pair) return;
    for (const twin of node.closest(".pictures").querySelectorAll(`.${pair}`)) {
      twin.classList.toggle("lit", event.type === "mouseover");
    }
  }

  for (const header of table.tHead.rows[0].cells) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    header.addEventListener("click", () => sortBy(header));
  }
  for (const opener of table.querySelectorAll(".opener")) opener.setAttribute("aria-expanded", false);
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a");
    const row = event.target.closest("#table tbody > tr:first-child");
    if (link && !link.matches(".opener")) {
      reveal(link.hash);
    } else if (row?.querySelector(".opener") && (link || getSelection().isCollapsed)) {
      event.preventDefault();
      setOpen(row.parentElement, !row.parentElement.classList.contains("open"));
    }
  });
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Escape") return document.activeElement.blur();
    if (event.target.matches("input, select")) return;
    const finding = event.target.matches(".finding") && event.target.querySelector("details");
    if (event.key === "/") search.focus();
    else if (event.key === "j" || event.key === "k") step(event.key === "j" ? 1 : -1);
    else if (event.key === "Enter" && finding) finding.open = !finding.open;
    else return;
    event.preventDefault();
  });
  document.addEventListener("mouseover", light);
  document.addEventListener("mouseout", light);
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  window.addEventListener("hashchange", () => reveal(location.hash));
  form.hidden = false;
  filter();
  reveal(location.hash);
})();
