const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

function render({ model, el }) {
  const buttonAt = (row, column) => el.querySelector(`[data-row="${row}"][data-column="${column}"]`);
  const placeOf = (button) => [Number(button.dataset.row), Number(button.dataset.column)];

  function mark() {
    const chosen = buttonAt(...model.get("chosen"));
    const tabStop = chosen ?? buttonAt(0, 0);
    for (const button of el.querySelectorAll("button")) {
      button.setAttribute("aria-pressed", button === chosen);
      button.tabIndex = button === tabStop ? 0 : -1;
    }
  }

  function draw() {
    const focused = el.querySelector("button:focus");
    el.innerHTML = model.get("markup");
    mark();
    if (focused) buttonAt(...placeOf(focused))?.focus();
  }

  function choose(button) {
    if (!button) return;
    button.focus();
    const [row, column] = placeOf(button);
    model.send({ row, column });
  }

  el.addEventListener("click", (event) => choose(event.target.closest("button")));
  el.addEventListener("keydown", (event) => {
    const step = event.key === "Enter" ? [0, 0] : STEPS[event.key];
    if (!step || event.shiftKey || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    const [row, column] = placeOf(event.target);
    choose(buttonAt(row + step[0], column + step[1]));
  });
  model.on("change:markup", draw);
  model.on("change:chosen", mark);
  draw();
}

// The explorer moves into the place that saved.py marks, for as long as its kernel lives.
function initialize({ model }) {
  const views = new Map();

  async function moveInto(place) {
    const manager = model.widget_manager;
    const view = await manager.create_view(await manager.get_model(model.get("explorer_id")));
    if (place.isConnected) view.luminoWidget.constructor.attach(view.luminoWidget, place);
    else views.delete(place);
    return view;
  }

  function look() {
    for (const place of document.getElementsByClassName(`xnb-${model.get("explorer_id")}`)) {
      if (!views.has(place)) views.set(place, moveInto(place));
    }
  }

  function leave() {
    observer.disconnect();
    for (const view of views.values()) view.then((it) => it.el.remove());
  }

  const observer = new MutationObserver(look);
  observer.observe(document.body, { childList: true, subtree: true });
  look();
  model.on("comm_live_update", leave);
  return leave;
}

export default { initialize, render };
