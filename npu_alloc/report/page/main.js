// Starts the parts.

function startTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const { dataset } = document.documentElement;
  const repaint = () => {
    readPalette();
    view.redraw();
  };
  byId("theme").addEventListener("click", () => {
    const isDark = dataset.theme ? dataset.theme === "dark" : system.matches;
    dataset.theme = isDark ? "light" : "dark";
    repaint();
  });
  system.addEventListener("change", repaint);
  repaint();
}

startTheme();
startMap();
startPasses();
startTable();
if (byId("front")) startFront(byId("front"));
view.choosers.push(() => {
  const { buffer, pass } = view;
  const lines = buffer ? describeBuffer(buffer) : pass === null ? [] : describePass(pass);
  byId("chosen").textContent = lines.join(" \u00b7 ");
});
view.choose(null);
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
});
