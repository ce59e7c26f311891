"use strict";

const getElement = (id) => document.getElementById(id);
const form = getElement("form");
// The page's own address is the service's root, whatever prefix a gateway has given it.
const root = location.origin + location.pathname.replace(/\/?$/, "/");

let file = null;
let currentReport = null; // The file and options of the displayed report, and its HTML.
let activeController = null;

// Options

function showApplicableOptions() {
  // Without a method, the request can select `auto` or, through its options, `kmeans`.
  const method = getElement("option-method").value || "kmeans";
  for (const part of form.querySelectorAll("[data-methods]")) {
    part.hidden = !part.dataset.methods.split(" ").includes(method);
  }
}

// Numbers are sent verbatim, since JavaScript would round a long seed. Invalid JSON is sent as a string,
// for the server to reject with its own message.
function convertToJson(text) {
  try {
    JSON.parse(text);
    return text;
  } catch {
    const number = Number(text);
    return JSON.stringify(Number.isFinite(number) ? number : text);
  }
}

function serializeControl(control) {
  const serializeList = (items) => (items.length ? JSON.stringify(items) : "");
  switch (control.dataset.kind) {
    case "choices":
      return serializeList([...control.querySelectorAll("label:not([hidden]) :checked")].map((box) => box.value));
    case "lines":
      return serializeList(control.value.split("\n").filter((line) => line.trim()));
    case "boolean":
    case "number":
    case "json":
      return control.value.trim() && convertToJson(control.value.trim());
    default:
      return control.value && JSON.stringify(control.value);
  }
}

function serializeOptions() {
  const members = [...form.querySelectorAll(".field:not([hidden]) > [data-kind]")]
    .map((control) => [control.name, serializeControl(control)])
    .filter(([, value]) => value)
    .map(([name, value]) => `"${name}": ${value}`);
  return "{" + members.join(", ") + "}";
}

// The curl command

function quoteShellWord(text) {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

// curl gives commas and semicolons in a name a meaning of its own, and reads - as standard input.
function quoteCurlFilename(name) {
  if (name === "-") return "./-";
  return /^[\w.-]+$/.test(name) ? name : `"${name.replace(/["\\]/g, "\\$&")}"`;
}

function showCommand() {
  const words = ["curl", quoteShellWord(root + "cluster")];
  if (!getElement("key-field").hidden) words.push('-H "Authorization: Bearer $BREGMA_API_KEY"');
  words.push("-F", quoteShellWord("file=@" + quoteCurlFilename(file?.name ?? "data.csv")));
  if (serializeOptions() !== "{}") words.push("--form-string", quoteShellWord("options=" + serializeOptions()));
  words.push("-H 'Accept: text/html' -o report.html");
  getElement("curl").textContent = words.join(" ");
  getElement("copy").textContent = "Copy curl";
}

async function copyCommand() {
  getSelection().selectAllChildren(getElement("curl"));
  try {
    await navigator.clipboard.writeText(getElement("curl").textContent);
    getElement("copy").textContent = "Copied";
  } catch {
    // Browsers offer the clipboard only over HTTPS and on localhost.
    getElement("copy").textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  }
}

// Requests

async function postFile(request, accept, signal) {
  const limit = Number(form.dataset.maxBytes);
  if (request.file.size > limit) {
    const [size, maxSize] = [request.file.size, limit].map((bytes) => bytes.toLocaleString("en"));
    throw new Error(`The file has ${size} bytes, and this server takes at most ${maxSize}.`);
  }
  await request.file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Error("The file cannot be read. If it has changed or moved, choose it again.");
  });
  const key = getElement("key").value.trim();
  if (/[^ -~]/.test(key)) throw new Error("The API key holds a character that no key has.");
  const headers = { Accept: accept, ...(key && { Authorization: `Bearer ${key}` }) };
  const body = new FormData();
  body.append("options", request.options);
  body.append("file", request.file);
  const response = await fetch(root + "cluster", { method: "POST", headers, body, signal }).catch(() => {
    throw new Error("The server did not answer. Check that it is running, and try again.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    getElement("key-field").hidden = false;
    getElement("key").focus();
    showCommand();
    throw new Error(key ? "The server did not accept this API key." : "This server needs an API key.");
  }
  const problem = await response.json().catch(() => null);
  throw new Error(problem?.detail ?? `The server responded with status ${response.status}.`);
}

// Runs one request at a time; a new one cancels the last.
async function runExclusively(statusText, sendRequest) {
  activeController?.abort();
  const controller = (activeController = new AbortController());
  showError("");
  showState(statusText);
  try {
    await sendRequest(controller.signal);
  } catch (error) {
    if (!controller.signal.aborted) showError(error.message);
  }
  if (activeController === controller) {
    activeController = null;
    showState(currentReport ? `Report of ${currentReport.file.name}` : "");
  }
}

function clusterFile() {
  if (!file) return showError("Choose a file first.");
  const request = { file, options: serializeOptions() };
  runExclusively(`Clustering ${file.name}…`, async (signal) => {
    try {
      currentReport = { ...request, report: await (await postFile(request, "text/html", signal)).text() };
    } catch (error) {
      if (!signal.aborted) currentReport = null; // Do not display a stale report.
      throw error;
    }
    getElement("report").srcdoc = currentReport.report;
    getElement("toolbar").scrollIntoView();
  });
}

// The same file, options and seed give the labels that the report shows.
function saveLabels() {
  runExclusively("Fetching the labels…", async (signal) => {
    downloadBlob(await (await postFile(currentReport, "text/csv", signal)).blob(), "labels.csv");
  });
}

function downloadBlob(blob, suffix) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = `${currentReport.file.name.replace(/\.[^.]*$/, "")}-${suffix}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// Display state

function showError(message) {
  getElement("error").textContent = message;
  getElement("error").hidden = !message;
  if (message) getElement("error").scrollIntoView({ block: "nearest" });
}

function showState(status) {
  getElement("status").textContent = status;
  document.body.classList.toggle("busy", Boolean(activeController));
  getElement("cancel").hidden = !activeController;
  getElement("report").hidden = !currentReport;
  getElement("welcome").hidden = Boolean(currentReport);
  getElement("save-labels").disabled = getElement("save-report").disabled = !currentReport || Boolean(activeController);
}

function selectFile(selectedFile) {
  if (!selectedFile) return;
  file = selectedFile;
  getElement("file-name").textContent = file.name;
  showError("");
  showCommand();
}

function refreshForm() {
  showApplicableOptions();
  showCommand();
}

form.addEventListener("input", refreshForm);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  clusterFile();
});
getElement("file").addEventListener("change", ({ target }) => {
  selectFile(target.files[0]);
  target.value = ""; // So that the same file can be chosen again after an edit.
});
getElement("cancel").addEventListener("click", () => activeController?.abort());
getElement("copy").addEventListener("click", copyCommand);
getElement("save-labels").addEventListener("click", saveLabels);
getElement("save-report").addEventListener("click", () => {
  downloadBlob(new Blob([currentReport.report], { type: "text/html" }), "report.html");
});
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") selectFile(event.dataTransfer.files[0]);
  });
}
getElement("docs").href = root + "docs";
refreshForm();
