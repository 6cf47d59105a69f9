function preview(row) {
  for (const other of row.parentNode.children) other.classList.toggle("selected", other === row);
  for (const stage of document.querySelectorAll(".after")) {
    stage.hidden = stage.dataset.candidate !== row.dataset.candidate;
    if (!stage.hidden) stage.scrollIntoView({ block: "nearest" });
  }
}

for (const row of document.querySelectorAll("tr[data-candidate]")) {
  row.addEventListener("click", () => preview(row));
  row.addEventListener("keydown", (event) => event.key === "Enter" && preview(row));
}
