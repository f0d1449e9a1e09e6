// Sorts, filters and pages through each listing. Only one page of rows is ever in the document.
"use strict";

function activateListing(element) {
  const { columns, sortedBy, pageRows } = JSON.parse(element.querySelector("script").textContent);
  const headings = [...element.querySelectorAll("th")];
  const filter = element.querySelector("input");
  const [previous, next] = element.querySelectorAll(".pager button");
  const all = Array.from(columns[0].ranks.keys());
  let column = null, descending = false, sorted = all, rows = all, first = 0;

  function sort(position, largestFirst) {
    [column, descending] = [position, largestFirst];
    const { ranks, texts } = columns[column];
    // Blanks come last in either direction.
    const keys = Int32Array.from(ranks, (rank) => (descending ? -rank : rank < 0 ? texts.length : rank));
    sorted = all.slice().sort((a, b) => keys[a] - keys[b]);
    headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    headings[column].setAttribute("aria-sort", descending ? "descending" : "ascending");
  }

  function select() {
    rows = sorted;
    const searched = columns.filter((each) => each.style !== "number");
    for (const word of filter.value.toLowerCase().match(/\S+/g) ?? []) {
      const matches = searched.map(({ texts }) => texts.map((text) => text.toLowerCase().includes(word)));
      rows = rows.filter((row) => searched.some(({ ranks }, k) => matches[k][ranks[row]]));
    }
    show(0);
  }

  function line(row) {
    const made = document.createElement("tr");
    for (const { texts, ranks, style } of columns) {
      const cell = made.insertCell();
      cell.className = style;
      const text = cell.appendChild(document.createElement("div"));
      text.textContent = texts[ranks[row]] ?? (style === "number" ? "-" : "");
      if (style === "long") text.title = text.textContent;
    }
    return made;
  }

  function show(from) {
    first = from;
    const shown = rows.slice(first, first + pageRows);
    element.querySelector("tbody").replaceChildren(...shown.map(line));
    const [start, end, count] = [first + 1, first + shown.length, rows.length].map((n) => n.toLocaleString("en"));
    element.querySelector(".count").textContent = rows.length ? `${start} to ${end} of ${count}` : "No row matches";
    previous.disabled = first === 0;
    next.disabled = first + pageRows >= rows.length;
  }

  headings.forEach((heading, position) =>
    heading.addEventListener("click", () => {
      sort(position, position === column ? !descending : columns[position].style === "number");
      select();
    }),
  );
  filter.addEventListener("input", select);
  previous.addEventListener("click", () => show(first - pageRows));
  next.addEventListener("click", () => show(first + pageRows));
  if (sortedBy !== null) sort(sortedBy, true);
  select();
}

document.querySelectorAll(".listing").forEach(activateListing);
