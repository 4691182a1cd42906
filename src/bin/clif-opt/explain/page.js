const footer = document.querySelector("footer");
const hint = footer.textContent;

function showOnly(elements, index) {
  elements.forEach((element, i) => (element.hidden = i !== index));
  footer.textContent = hint;
}

function showStage(article, index) {
  const stages = article.querySelectorAll("section");
  showOnly(stages, index);
  article.querySelectorAll("nav button").forEach((tab, i) => (tab.ariaPressed = i === index));
  stages[index].querySelector(".added, .removed")?.scrollIntoView({ block: "center" });
  return stages[index];
}

// Marks one line and the line that it blames, in both the listing and the graph.
function pick(stage, key, blamed) {
  for (const [name, wanted] of [["blamed", blamed], ["picked", key]]) {
    stage.querySelectorAll(`.${name}`).forEach((old) => old.classList.remove(name));
    for (const element of stage.querySelectorAll(`[data-key="${wanted}"]`)) {
      element.classList.add(name);
      element.scrollIntoView({ block: "nearest" });
    }
  }
}

function showClobber(stage, key) {
  const line = (key) => stage.querySelector(`.listing [data-key="${key}"]`).dataset;
  const { text, clobber } = line(key);
  pick(stage, key, clobber);
  stage.querySelectorAll(`[data-from="${key}"]`).forEach((edge) => edge.classList.add("picked"));
  footer.textContent = clobber ? `${text}  ←  clobber: ${line(clobber).text}` : (text ?? hint);
}

document.addEventListener("click", ({ target }) => {
  const control = target.closest("[data-stage], .finding, [data-key]");
  if (!control) return;
  const article = control.closest("article");
  const { stage, subject, blocker, key } = control.dataset;
  if (stage) showStage(article, Number(stage));
  else if (key) showClobber(control.closest("section"), key);
  else pick(showStage(article, 0), subject, blocker);
});

document.querySelector("select").addEventListener("change", ({ target }) => {
  showOnly(document.querySelectorAll("article"), target.selectedIndex);
});
