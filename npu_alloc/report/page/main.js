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
  // Paper is light. No frame passes before it is printed, so the charts are painted at once.
  whilePrinting(() => {
    const { theme = "" } = dataset;
    dataset.theme = "light";
    readPalette();
    view.paint();
    return () => {
      dataset.theme = theme;
      repaint();
    };
  });
  matchMedia("print").addEventListener("change", () => view.paint());
}

startTheme();
startMap();
startPasses();
startTable();
if (byId("front")) startFront(byId("front"));
view.choosers.push(() => {
  const { buffer, held, pass } = view;
  const lines = buffer ? describeBuffer(buffer, held) : pass === null ? [] : describePass(pass);
  byId("chosen").textContent = lines.join(" \u00b7 ");
});
view.choose(null);
whilePrinting(() => {
  const folded = [...document.querySelectorAll("details:not([open])")];
  const unfold = (open) => folded.forEach((node) => Object.assign(node, { open }));
  unfold(true);
  return () => unfold(false);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
});
