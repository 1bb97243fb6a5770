// The map is one stop for the Tab key, however many nodes it has. Arrow keys move within it.

let lastKey;

export function rove(map) {
  const cells = [...map.querySelectorAll(".node")];
  let stop = cells.find((cell) => cell.dataset.key === lastKey) ?? cells[0];
  stop.tabIndex = 0;
  map.addEventListener("focusin", ({ target }) => {
    stop.tabIndex = -1;
    [stop, lastKey] = [target, target.dataset.key];
    stop.tabIndex = 0;
  });
  map.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const target = destination(event.key, cells, cells.indexOf(stop));
    if (target === undefined) return;
    event.preventDefault();
    cells[Math.min(Math.max(target, 0), cells.length - 1)].focus();
  });
  return map;
}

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
