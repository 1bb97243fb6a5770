// The map is one stop for the Tab key, however many nodes it has. Arrow keys move within it.

const view = document.getElementById("view");
const cellsOf = (element) => [...element.querySelectorAll(".node")];

let lastKey;

export function rove(map) {
  const cells = cellsOf(map);
  (cells.find((cell) => cell.dataset.key === lastKey) ?? cells[0]).tabIndex = 0;
  return map;
}

view.addEventListener("focusin", ({ target }) => {
  if (!target.matches(".node")) return;
  view.querySelector(".node[tabindex='0']").tabIndex = -1;
  [target.tabIndex, lastKey] = [0, target.dataset.key];
});

view.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || !event.target.matches(".node")) return;
  const cells = cellsOf(view);
  const target = destination(event.key, cells, cells.indexOf(event.target));
  if (target === undefined) return;
  event.preventDefault();
  cells[Math.min(Math.max(target, 0), cells.length - 1)].focus();
});

function destination(key, cells, at) {
  const grid = cells[at].parentElement;
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const first = cells.indexOf(grid.firstElementChild);
  const next = first + grid.childElementCount;
  return {
    ArrowLeft: at - 1,
    ArrowRight: at + 1,
    ArrowUp: Math.max(at - columns, first - 1),
    ArrowDown: Math.min(at + columns, next),
    PageUp: at > first ? first : cells.indexOf(cells[first - 1]?.parentElement.firstElementChild),
    PageDown: next,
    Home: 0,
    End: cells.length - 1,
  }[key];
}
