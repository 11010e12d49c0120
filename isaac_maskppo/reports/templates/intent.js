// The critics' tables. They are built once and then filled in, since replacing an element takes the keyboard's focus from it.
const intentBoxes = {};

function layOutIntent(intent) {
  for (const [title, grouping] of Object.entries(intent)) {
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
    const contrast = Object.assign(add(box, "p"), { className: "contrast" });
    intentBoxes[title] = { rows, own, contrast };
  }
  for (const name of Object.keys(Object.values(intent)[0].alternatives)) byId("alternative").add(new Option(name, name));
}

function showIntent(intent) {
  const figures = (group) => (group.q === null ? ["never seen", ""] : [`${Math.round(100 * group.probability)}%`, fixed(group.q, 2)]);
  for (const [title, grouping] of Object.entries(intent)) {
    const { rows, own, contrast } = intentBoxes[title];
    const other = grouping.alternatives[byId("alternative").value];
    rows.forEach((cells, k) => {
      const texts = [...figures(grouping.own.groups[k]), ...figures(other.groups[k])];
      cells.forEach((cell, column) => (cell.textContent = texts[column]));
    });
    own.textContent = `With its own action: ${grouping.own.sentence}`;
    contrast.textContent = other.contrast;
  }
}
