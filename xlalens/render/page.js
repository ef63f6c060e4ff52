"use strict";
const UNITS = { ns: 1, us: 1e3, ms: 1e6, s: 1e9, min: 6e10, h: 3.6e12, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40, "%": 0.01 };
const names = new Intl.Collator("en", { numeric: true });

// A range sorts by its upper end.
function amount(text) {
  const found = /^(?:<=|[\d.,]+[a-zA-Z]*-)?([-+]?[\d,]*\.?\d+(?:e[-+]\d+)?) ?([a-zA-Z%]*)$/.exec(text);
  return found ? Number(found[1].replaceAll(",", "")) * (UNITS[found[2]] ?? 1) : NaN;
}

function order(one, other) {
  const gap = amount(one) - amount(other);
  return Number.isNaN(gap) ? names.compare(one, other) : gap;
}

for (const table of document.querySelectorAll("table")) {
  const body = table.tBodies[0];
  const heads = [...table.tHead.rows[0].cells];
  heads.forEach((head, column) => {
    const button = document.createElement("button");
    button.append(...head.childNodes);
    head.append(button);
    head.addEventListener("click", () => {
      const sign = head.getAttribute("aria-sort") === "descending" ? 1 : -1;
      heads.forEach((each) => each.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      body.append(...[...body.rows].sort((a, b) => sign * order(a.cells[column].textContent, b.cells[column].textContent)));
    });
  });
  if (body.rows.length > 3) {
    const filter = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter rows", ariaLabel: "Filter rows" });
    filter.addEventListener("input", () => {
      for (const row of body.rows) {
        const text = [...row.cells].map((cell) => cell.textContent).join(" ");
        row.hidden = !text.toLowerCase().includes(filter.value.toLowerCase());
      }
    });
    table.parentElement.before(filter);
  }
}
