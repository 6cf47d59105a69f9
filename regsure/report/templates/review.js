(() => {
  const section = document.getElementById("review"), fields = section.querySelector("form").elements;
  const result = section.dataset.result, banner = document.getElementById("decision");
  const review = reviews.load(result, JSON.parse(document.getElementById("stored-review").textContent));

  function show() {
    for (const name of ["level", "reviewer", "note", "identity"]) {
      if (fields[name].value !== String(review[name] ?? "")) fields[name].value = review[name] ?? "";
    }
    fields.decision.value = review.decision;
    const shown = {
      ...review,
      decision: { accepted: "Accepted", rejected: "Rejected", "": "" }[review.decision],
      level: review.level === null ? "" : fields.level.selectedOptions[0].text,
      reviewed: review.reviewed && `${new Date(review.reviewed).toISOString().slice(0, 16).replace("T", " ")} UTC`,
    };
    for (const cell of section.querySelectorAll("[data-shows]")) cell.textContent = shown[cell.dataset.shows];
    section.querySelector("[data-shows=identity]").parentNode.hidden = !review.identity;
    banner.className = review.decision;
    banner.textContent = shown.decision ? shown.decision + (review.reviewer && ` by ${review.reviewer}`) : "Not reviewed";
  }

  section.addEventListener("input", ({ target: { name, value } }) => {
    reviews.change(result, review, { [name]: name === "level" ? (value ? Number(value) : null) : value });
    show();
  });
  section.addEventListener("submit", (event) => event.preventDefault());
  fields.print.onclick = () => print();
  fields.save.onclick = () => {
    const copy = document.documentElement.cloneNode(true);
    copy.querySelector("#stored-review").textContent = JSON.stringify(review).replaceAll("<", "\\u003c");
    reviews.download("report-reviewed.html", `<!DOCTYPE html>\n${copy.outerHTML}`, "text/html");
  };
  show();
})();
