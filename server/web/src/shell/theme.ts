/** The theme is the system's, unless the user has chosen the other. */

const KEY = "tarn.theme";
const { dataset } = document.documentElement;

export function restoreTheme() {
  dataset.theme = localStorage.getItem(KEY) ?? "";
}

export function switchTheme() {
  const [system, other] = matchMedia("(prefers-color-scheme: dark)").matches ? ["dark", "light"] : ["light", "dark"];
  dataset.theme = (dataset.theme || system) === system ? other : "";
  localStorage.setItem(KEY, dataset.theme);
}
