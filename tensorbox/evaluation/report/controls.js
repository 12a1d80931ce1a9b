// The slider sets `step`. The address holds `view`, so that Back and a reload keep the page whole.

function draw() {
  for (const panel of [drawControls, drawCharts, drawErrors, drawClasses, drawConfusion, drawBoxes]) panel();
}

function moveTo(index) {
  step = index;
  $("threshold").value = threshold();
  draw();
}

function followAddress() {
  view = data.views[location.hash.match(/^#class=(\d+)$/)?.[1]] ?? data.views[0];
  $("class").selectedIndex = data.views.indexOf(view);
  drawGalleries();
  moveTo(step);
}

function choose(index) {
  if (data.views[index] === view) return;
  history.pushState(null, "", `#class=${index}`);
  followAddress();
}

const indexOfLeast = (values) => values.indexOf(Math.min(...values));
const onSlider = (values) => values.slice(0, AS_SCORED);

$("threshold").oninput = ({ target }) => {
  step = indexOfLeast(data.thresholds.map((at) => Math.abs(at - target.value)));
  draw();
};
$("default").onclick = () => moveTo(AS_SCORED);
$("best-f1").onclick = () => moveTo(onSlider(view.at.f1).lastIndexOf(Math.max(...onSlider(view.at.f1))));
$("best-count").onclick = () => moveTo(indexOfLeast(onSlider(view.at.count_error)));
$("class").onchange = ({ target }) => choose(target.selectedIndex);
$("classes").onclick = ({ target }) => {
  const row = target.closest("[data-view]");
  if (!row) return;
  choose(row.dataset.view);
  $("classes").querySelector(".chosen button").focus(); // the table has been drawn anew
};
$("zoom").onclick = ({ target }) => target === $("zoom") && target.close();
window.onpopstate = followAddress;

show("class", data.views.map(({ name }) => html("option", {}, name)));
$("class").hidden = data.views.length === 1;
followAddress();
