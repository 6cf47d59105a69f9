// Decisions wait in the browser's storage, under the result that they are about, until they are saved to a file.
const reviews = {
  blank: { format: {{ review_format }}, decision: "", level: null, note: "", reviewer: "", identity: "", reviewed: "" },
  unusable: {{ levels | length - 1 }},
  unsaved: false, // Whether closing the page would lose a decision.

  load(result, filed) {
    let kept = null;
    try {
      kept = JSON.parse(localStorage.getItem(`regsure-review-${result}`));
    } catch {
      // The browser allows no storage.
    }
    const isNewer = kept && !(Date.parse(filed?.reviewed) >= Date.parse(kept.reviewed));
    return { ...this.blank, ...filed, ...(isNewer ? kept : {}) };
  },

  change(result, review, changes) {
    Object.assign(review, changes, { reviewed: new Date().toISOString() });
    if (review.decision === "accepted" && review.level === this.unusable) {
      Object.assign(review, "decision" in changes ? { level: null } : { decision: "rejected" });
    }
    try {
      const { identity, ...anonymous } = review; // Other local pages can read this storage.
      localStorage.setItem(`regsure-review-${result}`, JSON.stringify(anonymous));
    } catch {
      this.unsaved = true;
    }
  },

  download(name, text, type) {
    const href = URL.createObjectURL(new Blob([text], { type }));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    this.unsaved = false;
  },
};
addEventListener("beforeunload", (event) => reviews.unsaved && event.preventDefault());
