// The reference: fetch it if the browser was refused it for want of the token, and send a request from it.

async function fetchReference() {
  const response = await send("docs", { headers: { Accept: "text/html" } });
  if (!response.ok) throw new Error(`The service answered HTTP ${response.status}.`);
  $("reference").replaceWith(new DOMParser().parseFromString(await response.text(), "text/html").getElementById("reference"));
  (document.getElementById(location.hash.slice(1)) ?? $("title")).focus();
}

function chooseRoute() {
  const [method, path] = $("route").value.split(" ");
  $("study").parentElement.hidden = $("study").disabled = !path.includes("{id}");
  $("body").parentElement.hidden = method !== "POST";
  $("body").value = $("route").selectedOptions[0].dataset.example ?? "";
}

async function tryRoute(event) {
  event.preventDefault();
  const [method, path] = $("route").value.split(" "), body = method === "POST" ? $("body").value : undefined;
  $("status").textContent = "Waiting for the answer.";
  $("response").hidden = true;
  try {
    const response = await send(path.slice(1).replace("{id}", encodeURIComponent($("study").value.trim())), { method, body, seconds: 600 });
    const content = response.headers.get("Content-Type") === "application/json" ? await response.json() : await response.text();
    if (content.id) $("study").value = content.id;
    $("status").textContent = `${method} ${path}: HTTP ${response.status}`;
    $("response").textContent = typeof content === "string" ? content : JSON.stringify(content, null, 2);
    $("response").hidden = false;
  } catch (error) {
    $("status").textContent = error.message;
  }
}

(async () => {
  if (!$("try")) await fetchReference();
  $("route").onchange = chooseRoute;
  $("try").onsubmit = tryRoute;
  chooseRoute();
})().catch((error) => ($("connection").textContent = `${error.message} Reload the page to try again.`));
