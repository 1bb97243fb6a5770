// Light or dark: the system's choice, until the reader makes one.

const KEY = "pilotage-theme";

export function startTheme(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  let chosen = remembering((storage) => storage.getItem(KEY));
  const isDark = () => (chosen ? chosen === "dark" : system.matches);
  const show = () => {
    if (chosen) document.documentElement.dataset.theme = chosen;
    button.textContent = isDark() ? "Light" : "Dark";
    button.title = `Switch to the ${isDark() ? "light" : "dark"} theme`;
  };
  button.addEventListener("click", () => {
    chosen = isDark() ? "light" : "dark";
    remembering((storage) => storage.setItem(KEY, chosen));
    show();
  });
  system.addEventListener("change", show);
  show();
}

/** A browser that blocks site data throws on any use of its storage. */
function remembering(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}
