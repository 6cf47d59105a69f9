// Only one page of rows is in the document at a time, which keeps a cohort of thousands quick.
const [body, filter, back, forward, position, controls, counter] = [
  "rows", "filter", "back", "forward", "position", "controls", "counter",
].map((id) => document.getElementById(id));
const rows = [...body.children].map((element) => {
  const { result, status } = element.dataset, name = element.querySelector("b").textContent;
  const review = result ? reviews.load(result, filed[result]) : null;
  return { element, name, status, result, review, text: element.textContent.toLowerCase() };
});
let matches = rows, first = 0, current = null;

function showReview({ element, review }) {
  if (!review) return;
  const cell = element.lastElementChild;
  if (!cell.firstChild) cell.append(controls.content.cloneNode(true));
  for (const button of cell.querySelectorAll("button")) button.ariaPressed = button.value === review.decision;
  const note = cell.querySelector("textarea");
  if (note.value !== review.note) note.value = review.note;
  cell.querySelector("select").value = review.level ?? "";
}

function showCount() {
  const count = (decision) => rows.filter(({ review }) => review?.decision === decision).length;
  counter.textContent = `${count("accepted")} accepted, ${count("rejected")} rejected, ${count("")} to review`;
}

function showPage(start) {
  first = start;
  const page = matches.slice(first, first + pageSize);
  page.forEach(showReview);
  body.replaceChildren(...page.map(({ element }) => Object.assign(element, { hidden: false, tabIndex: -1 })));
  position.textContent = page.length ? `${first + 1} to ${first + page.length} of ${matches.length}` : "No rows match";
  back.disabled = first === 0;
  forward.disabled = first + pageSize >= matches.length;
  mark(page.includes(current) ? current : page[0]);
}

function mark(row) {
  current?.element.classList.remove("current");
  current = row;
  current?.element.classList.add("current");
}

function step(by) {
  const index = Math.min(Math.max(matches.indexOf(current) + by, 0), matches.length - 1);
  if (index < first || index >= first + pageSize) showPage(index - (index % pageSize));
  mark(matches[index]);
  current.element.focus();
}

function change(changes) {
  if (!current.review) return;
  reviews.change(current.result, current.review, { ...changes, reviewer: filter.elements.reviewer.value });
  showReview(current);
  showCount();
}

function applyFilter() {
  const statuses = [...filter.querySelectorAll("[name=status]:checked")].map((box) => box.value);
  const wanted = filter.elements.text.value.trim().toLowerCase(), open = filter.elements.open.checked;
  matches = rows.filter(({ status, text, review }) => {
    const found = text.includes(wanted) || review?.note.toLowerCase().includes(wanted);
    return statuses.includes(status) && found && (!open || review?.decision === "");
  });
  showPage(0);
}

// As regsure.tables.write_table does: quoted, and never a formula.
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${/^\s*[=+@-]/.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

function exportReviews() {
  const lines = rows.filter(({ review }) => review).map((row) => columns.map((name) => ({ ...row, ...row.review })[name]));
  const text = [columns, ...lines].map((cells) => cells.map(csvCell).join(",") + "\r\n").join("");
  reviews.download("review.csv", "\ufeff" + text, "text/csv");
}

const keys = {
  j: () => step(1),
  k: () => step(-1),
  arrowdown: () => step(1),
  arrowup: () => step(-1),
  a: () => (change({ decision: "accepted" }), step(1)),
  r: () => (change({ decision: "rejected" }), step(1)),
  u: () => change({ decision: "" }),
  n: () => current.element.querySelector("textarea")?.focus(),
  o: () => current.element.querySelector("b a") && window.open(current.element.querySelector("b a").href),
  e: exportReviews,
};
for (let level = 0; level <= reviews.unusable; level++) keys[level] = () => change({ level });

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !current) return;
  const isTyping = event.target.matches("textarea, select, input:not([type=checkbox])");
  const isDone = event.key === "Escape" || (event.key === "Enter" && !event.shiftKey);
  const action = isTyping ? isDone && (() => step(0)) : keys[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || /^(j|k|Arrow.*)$/.test(event.key)) action(); // A held key must not decide rows unseen.
});
for (const type of ["focusin", "pointerdown"]) {
  body.addEventListener(type, ({ target }) => mark(matches.find(({ element }) => element.contains(target))));
}
body.addEventListener("click", ({ target }) => {
  if (target.matches("button")) change({ decision: current.review.decision === target.value ? "" : target.value });
});
body.addEventListener("input", ({ target: { name, value } }) => {
  change(name === "note" ? { note: value } : { level: value ? Number(value) : null });
});
back.onclick = () => (showPage(first - pageSize), scrollTo(0, 0));
forward.onclick = () => (showPage(first + pageSize), scrollTo(0, 0));
filter.addEventListener("input", ({ target }) => target.name === "reviewer" || applyFilter());
filter.addEventListener("submit", (event) => event.preventDefault());
filter.elements.export.onclick = exportReviews;
// A row's own report, in another tab, may have recorded a decision.
addEventListener("storage", () => {
  for (const row of rows) row.review &&= reviews.load(row.result, filed[row.result]);
  matches.slice(first, first + pageSize).forEach(showReview);
  showCount();
});
applyFilter();
showCount();
