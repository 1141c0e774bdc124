// The browser side of widgets.py.
const PIECE_BYTES = 2 ** 20;
const STEP_MILLISECONDS = 600;

// A click on a label or a picture gives the explorer the focus, so that no key goes to the notebook.
function takeFocus({ target }) {
  target.closest?.(".cbm-explorer")?.setAttribute("tabindex", "-1");
}

// JupyterLab takes keys as commands, such as x for "cut the cell", unless the focused element says no.
function keepKeys({ target, key, ctrlKey, metaKey }) {
  const saves = (ctrlKey || metaKey) && key?.toLowerCase() === "s";
  for (let element = target; element?.closest?.(".cbm-explorer"); element = element.parentElement) {
    element.toggleAttribute("data-lm-suppress-shortcuts", !saves);
  }
}

// Send a request to the kernel, and resolve to whether it wants the next one.
function ask(model, request, buffers = []) {
  return new Promise((resolve) => {
    const hear = (answer) => {
      model.off("msg:custom", hear);
      resolve(answer.goes_on);
    };
    model.on("msg:custom", hear);
    model.send(request, undefined, buffers);
  });
}

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function entry(model, el) {
  el.classList.add("widget-inline-hbox", "widget-text");
  const label = add(el, "span", { className: "widget-label", textContent: model.get("label") });
  const input = add(el, "input", { type: "text", ariaLabel: model.get("label"), placeholder: model.get("placeholder") });
  label.onclick = () => input.focus();
  input.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing && input.value.trim()) {
      ask(model, { text: input.value });
      input.select();
    }
  };
}

function player(model, el) {
  const button = add(el, "button", { className: "jupyter-button widget-button cbm-play", textContent: "Play" });
  let playing = null;  // A new object for each press, so that an earlier loop knows that it is over.
  const stop = () => {
    playing = null;
    button.textContent = "Play";
  };
  button.onclick = async () => {
    if (playing) return stop();
    const mine = (playing = {});
    button.textContent = "Pause";
    while (playing === mine) {
      const rest = new Promise((resolve) => setTimeout(resolve, STEP_MILLISECONDS));
      if (!(await ask(model, {}))) return stop();
      await rest;
    }
  };
  return stop;
}

function upload(model, el) {
  const button = add(el, "button", { className: "jupyter-button widget-button widget-upload", textContent: "Upload" });
  const input = add(el, "input", { type: "file", accept: "image/*", hidden: true });
  button.onclick = () => input.click();
  input.onchange = async () => {
    const [file] = input.files;
    if (!file) return;
    button.disabled = true;
    let goesOn = true;
    for (let start = 0; goesOn; start += PIECE_BYTES) {
      button.textContent = `Sent ${Math.floor((100 * start) / (file.size || 1))}%`;
      // The kernel names a file whose piece comes empty.
      const piece = await file.slice(start, start + PIECE_BYTES).arrayBuffer().catch(() => new ArrayBuffer(0));
      goesOn = await ask(model, { name: file.name, size: file.size, start }, [piece]);
    }
    button.disabled = false;
    button.textContent = "Upload";
    input.value = "";  // so that the same file can be chosen again
  };
}

export default {
  render({ model, el }) {
    window.addEventListener("pointerdown", takeFocus, true);
    window.addEventListener("keydown", keepKeys, true);
    return { entry, player, upload }[model.get("kind")](model, el);
  },
};
