// Keeps the page fresh, and keeps the operator's table of labels, which never reaches the server.

const REFRESH_MS = 5000;
const KEY = `fewbytes labels ${new URL(".", location).pathname}`;
const $ = (selector) => document.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// Rows of {device, from, to, label}. The times are all in UTC, so they compare as text.
let table = [];
let isStored = true;

function withStorage(action) {
  try {
    if (isStored) action();
  } catch {
    isStored = false;
    $("#kept").textContent = "This browser does not let the page keep it, so download it before you leave.";
  }
}

// The table is read before each change, because another tab may have changed it.
const load = () => withStorage(() => (table = JSON.parse(localStorage.getItem(KEY)) ?? []));

function change(edit) {
  load();
  table = edit(table);
  withStorage(() => localStorage.setItem(KEY, JSON.stringify(table)));
  showTable();
}

// A stretch may have grown since it was named. Its neighbour may end at the moment when it begins.
const isOf = (row, { device, from, to }) =>
  row.device === device && (row.from === from || (row.from > from && row.to <= to && row.from < to));

function name(input) {
  const label = input.value.trim();
  input.setCustomValidity(label === "?" ? "A class cannot be called ?." : "");
  const named = label && input.reportValidity() ? [{ ...input.dataset, label }] : [];
  change((rows) => [...rows.filter((row) => !isOf(row, input.dataset)), ...named]);
}

function showTime(element) {
  const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
  element.textContent = new Date(element.dateTime).toLocaleString([], style);
  element.title = element.dateTime;
}

const sorted = () => [...table].sort((a, b) => a.device.localeCompare(b.device) || a.from.localeCompare(b.from));

function showTable() {
  $("#table").hidden = !table.length;
  const entries = sorted().map((row) => {
    const entry = $("#entry").content.cloneNode(true);
    const [link, from, to, label, remove] = all("a, time, b, button", entry);
    Object.assign(link, { textContent: row.device, href: `device?${new URLSearchParams({ name: row.device })}` });
    [from.dateTime, to.dateTime, label.textContent] = [row.from, row.to, row.label];
    [from, to].forEach(showTime);
    remove.onclick = () => {
      change((rows) => rows.filter((other) => other.device !== row.device || other.from !== row.from));
      show();
    };
    return entry;
  });
  $("#named").replaceChildren(...entries);
}

// What is downloaded is what was last shown: a name covers its stretch as far as it has grown.
function show() {
  load();
  all("[data-live] time").forEach(showTime);
  for (const input of all("input[data-from]").filter((each) => each !== document.activeElement)) {
    const row = table.find((each) => isOf(each, input.dataset));
    input.value = row?.label ?? "";
    if (row && row.to < input.dataset.to) name(input);
  }
  showTable();
}

function download() {
  // An apostrophe keeps a spreadsheet from running a name as a formula. train.relearn takes it off.
  const cell = (text) => `"${text.replace(/^(?='*[=+\-@])/, "'").replaceAll('"', '""')}"`;
  const columns = ["device", "from", "to", "label"];
  const lines = [columns, ...sorted().map((row) => columns.map((column) => cell(row[column])))];
  const file = new Blob(["\ufeff", ...lines.map((cells) => `${cells.join(",")}\r\n`)], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "labels.csv" }).click();
}

let latestRequest = 0;

async function refresh() {
  const request = ++latestRequest;
  const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(2 * REFRESH_MS) })
    .then(async (reply) => (reply.ok ? reply.text() : null))
    .catch(() => null);
  if (request !== latestRequest) return;
  showLink(response !== null);
  if (response === null) return;
  const fresh = new DOMParser().parseFromString(response, "text/html");
  for (const part of all("[data-live]")) {
    const focused = part.contains(document.activeElement) ? document.activeElement : null;
    const isSelected = !getSelection().isCollapsed && getSelection().containsNode(part, true);
    if (focused?.matches("input") || isSelected) continue; // the operator is typing, or copying
    part.replaceChildren(...fresh.getElementById(part.id).childNodes);
    all("a", part).find((link) => link.href === focused?.href)?.focus({ preventScroll: true });
  }
  show();
}

function showLink(isLive) {
  const [className, textContent] = isLive ? ["ok", "Live"] : ["silent", "Not updating"];
  if ($("#link").className !== className) Object.assign($("#link"), { className, textContent });
}

function search(form) {
  history.replaceState(null, "", `${location.origin}${location.pathname}?${new URLSearchParams(new FormData(form))}`);
  refresh();
}

document.addEventListener("input", ({ target }) => (target.form ? search(target.form) : name(target)));
$("#download").onclick = download;
addEventListener("storage", show);
show();
if ($("[data-live]")) {
  showLink(true);
  const refreshIfSeen = () => document.hidden || refresh();
  setInterval(refreshIfSeen, REFRESH_MS);
  document.addEventListener("visibilitychange", refreshIfSeen);
}
