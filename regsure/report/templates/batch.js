// Only one page of rows is in the document at a time, which keeps a cohort of thousands quick.
const [body, filter, back, forward, position] = ["rows", "filter", "back", "forward", "position"].map((id) =>
  document.getElementById(id),
);
const rows = [...body.children].map((row) => ({ row, text: row.textContent.toLowerCase() }));

function show(first) {
  const statuses = [...filter.querySelectorAll(":checked")].map((box) => box.value);
  const wanted = filter.elements.text.value.trim().toLowerCase();
  const matches = rows.filter(({ row, text }) => statuses.includes(row.dataset.status) && text.includes(wanted));
  const page = matches.slice(first, first + pageSize).map(({ row }) => Object.assign(row, { hidden: false }));
  body.replaceChildren(...page);
  position.textContent = page.length ? `${first + 1} to ${first + page.length} of ${matches.length}` : "No rows match";
  back.disabled = first === 0;
  forward.disabled = first + pageSize >= matches.length;
  back.onclick = () => (show(first - pageSize), scrollTo(0, 0));
  forward.onclick = () => (show(first + pageSize), scrollTo(0, 0));
}

filter.addEventListener("input", () => show(0));
filter.addEventListener("submit", (event) => event.preventDefault());
show(0);
