// The critics' tables. They are built once and then filled in, since replacing an element takes the keyboard's focus from it.
const intentBoxes = {};

function layOutIntent(intent) {
  for (const [title, grouping] of Object.entries(intent.groupings)) {
    const box = add(byId("groupings"), "div");
    add(box, "h3", title);
    const table = add(Object.assign(add(box, "div"), { className: "scroll" }), "table");
    const head = add(table, "tr");
    for (const column of ["", "chance", "Q", "chance instead", "Q instead"]) add(head, "th", column);
    const rows = grouping.own.groups.map((group) => {
      const row = add(table, "tr");
      add(row, "td", group.name);
      return Array.from({ length: 4 }, () => add(row, "td"));
    });
    const seen = grouping.own.groups.filter((group) => group.q !== null);
    const extra = seen.filter((group) => !group.in_sum).map((group) => group.name);
    if (extra.length) {
      const text = `These overlap with other rows, so the chances need not add up to 100%, and a weighted sum leaves them out: ${extra.join(", ")}.`;
      add(box, "p", text).className = "note overlap";
    }
    const own = Object.assign(add(box, "p"), { className: "note" });
    intentBoxes[title] = { table, rows, own };
  }
  for (const name of Object.keys(intent.contrasts)) byId("alternative").add(new Option(name, name));
  byId("unproven").hidden = intent.proven;
}

function showIntent(intent) {
  const figures = (group) => (group.q === null ? ["never seen", ""] : [`${Math.round(100 * group.probability)}%`, fixed(group.q, 2)]);
  byId("contrast").textContent = intent.contrasts[byId("alternative").value];
  for (const [title, grouping] of Object.entries(intent.groupings)) {
    const { table, rows, own } = intentBoxes[title];
    const other = grouping.instead[byId("alternative").value];
    table.classList.toggle("alone", !other.length);
    rows.forEach((cells, k) => {
      const texts = [...figures(grouping.own.groups[k]), ...(other.length ? figures(other[k]) : ["", ""])];
      cells.forEach((cell, column) => (cell.textContent = texts[column]));
    });
    own.textContent = `With its own action: ${grouping.own.sentence}`;
  }
}
