// Zooms the flame graph to a frame, and spells out the frame that is pointed at.
(() => {
  const [flame, pointed] = [document.querySelector(".flame"), document.getElementById("pointed")];
  if (!flame) return;

  function zoom(frame) {
    const again = frame.matches(".focus");
    for (const element of flame.querySelectorAll(".zoomed, .focus")) element.classList.remove("zoomed", "focus");
    if (again) return;
    frame.classList.add("focus");
    for (let box = frame.parentElement; flame.contains(box); box = box.parentElement.parentElement) box.classList.add("zoomed");
  }

  for (const frame of flame.querySelectorAll("div.frame")) Object.assign(frame, { tabIndex: 0, role: "button" });
  flame.addEventListener("click", ({ target }) => target.closest("div.frame") && zoom(target.closest("div.frame")));
  flame.addEventListener("keydown", ({ target, key }) => key === "Enter" && target.matches("div.frame") && zoom(target));
  for (const type of ["mouseover", "focusin"]) {
    flame.addEventListener(type, ({ target }) => {
      const frame = target.closest(".frame");
      if (frame) pointed.textContent = frame.title.replace(" -> ", " → ").replace("\n", " · ");
    });
  }
})();
