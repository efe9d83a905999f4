// The SPARQL editor: a plain textarea over a coloured copy of its text, so that typing, undo and selection stay the browser's.
(() => {
  const form = document.getElementById("editor"), area = form.elements.query;
  const copy = form.querySelector(".editor pre"), list = document.getElementById("terms"), status = document.getElementById("status");
  const { terms, keywords } = JSON.parse(form.dataset.completions);
  const LONGEST_LINK = 8000, MOST_OFFERED = 12;
  const PIECES = /(#.*)|("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\b\d[\d.e]*)|(<[^<>\s"]*>|[\w-]*:[\w-]*)|([?$]\w+)|(\w+)|[^]/g;
  const STYLES = ["comment", "value", "term", "variable", "keyword"];

  function element(tag, text, className = "") {
    return Object.assign(document.createElement(tag), { textContent: text, className });
  }

  function paint() {
    copy.replaceChildren(...area.value.split("\n").map((line) => {
      const row = element("div", "");
      for (const [text, ...groups] of line.matchAll(PIECES)) {
        const style = STYLES[groups.findIndex(Boolean)];
        const isPlain = !style || (style === "keyword" && !keywords.includes(text.toUpperCase()));
        row.append(isPlain ? text : element("span", text, style));
      }
      return row;
    }));
    follow();
  }

  function follow() {
    copy.scrollTop = area.scrollTop;
    copy.scrollLeft = area.scrollLeft;
  }

  const asked = () => JSON.stringify([...new URLSearchParams(location.search)].filter(([, value]) => value.trim()).map(([, value]) => value.trim().replaceAll("\r", "")));

  const keptText = () => (history.state?.viewer === viewer ? history.state.text : undefined);

  // The text is kept with this step of the history, for Back and reloads; and for the tab, for coming back by a link.
  function keep() {
    // Only when it must: a step that is replaced forgets that it was posted, and Back would show no result.
    if (area.value !== (keptText() ?? area.defaultValue)) history.replaceState({ text: area.value, viewer }, "");
    Object.assign(sessionStorage, { query: area.value, queryAt: asked() });
  }

  function begun() {
    return area.value.slice(0, area.selectionStart).match(/[?$]?[\w:-]*$/)[0];
  }

  function offer(always) {
    const typed = begun(), wanted = typed.toLowerCase(), bare = wanted.replace(/^haps:/, "");
    const variables = [...new Set(area.value.match(/\?\w+/g))].filter((name) => name !== typed);
    const names = /^[?$]/.test(typed) ? variables : [...Object.keys(terms), ...(typed.includes(":") ? [] : keywords)];
    const starts = (name) => name.toLowerCase().startsWith(wanted) || name.toLowerCase().startsWith(`haps:${bare}`);
    const near = names.filter((name) => !starts(name) && bare.length > 2 && name.toLowerCase().includes(bare));
    const offered = always || (typed.includes(":") && !(typed in terms && bare)) ? [...names.filter(starts), ...near] : [];
    list.replaceChildren(...offered.slice(0, MOST_OFFERED).map((name, at) => {
      const option = Object.assign(element("li", name), { id: `term${at}`, role: "option" });
      option.dataset.name = name;
      option.append(element("span", terms[name] ?? "", "dim"));
      option.addEventListener("mousedown", (event) => (event.preventDefault(), take(option)));
      return option;
    }));
    list.hidden = !offered.length;
    const line = copy.children[area.value.slice(0, area.selectionStart).split("\n").length - 1];
    list.style.top = `${line.offsetTop + line.offsetHeight - area.scrollTop}px`;
    mark(list.firstChild);
  }

  function mark(option) {
    for (const one of list.children) one.ariaSelected = one === option;
    area.setAttribute("aria-activedescendant", option?.id ?? "");
  }

  function take(option) {
    area.selectionStart -= begun().length;
    document.execCommand("insertText", false, option.dataset.name);  // unlike setting the value, this can be undone
    list.hidden = true;
  }

  area.addEventListener("keydown", (event) => {
    const marked = list.hidden ? null : list.querySelector("[aria-selected=true]"), held = event.ctrlKey || event.metaKey;
    if (held && event.key === "Enter") form.requestSubmit();
    else if (event.ctrlKey && event.key === " ") offer(true);
    else if (!marked) return;
    else if (event.key === "ArrowDown") mark(marked.nextSibling ?? list.firstChild);
    else if (event.key === "ArrowUp") mark(marked.previousSibling ?? list.lastChild);
    else if (event.key === "Enter" || event.key === "Tab") take(marked);
    else if (event.key === "Escape") list.hidden = true;
    else return void (list.hidden ||= /^(Arrow|Home|End|Page)/.test(event.key));
    event.preventDefault();
  });
  area.addEventListener("input", () => (paint(), keep(), offer(false)));
  area.addEventListener("scroll", follow);
  for (const name of ["blur", "click"]) area.addEventListener(name, () => (list.hidden = true));

  function link() {
    const filled = [...new FormData(form)].filter(([, value]) => value);
    return new URL(`query?${new URLSearchParams(filled)}`, location).href;
  }

  const cancel = document.getElementById("cancel"), share = document.getElementById("share");
  function running(isSo, words = "") {
    cancel.hidden = !isSo;
    status.textContent = words;
  }
  form.addEventListener("submit", (event) => {
    keep();
    form.method = link().length > LONGEST_LINK ? "post" : "get";
    if (!event.submitter?.name) running(true, "Running…");
  });
  cancel.addEventListener("click", () => (window.stop(), running(false, "Cancelled.")));  // the service stops a query whose caller has gone
  addEventListener("pageshow", () => running(false));
  share.hidden = false;
  share.addEventListener("click", async () => {
    if (link().length > LONGEST_LINK) return running(false, "The query is too long for a link.");
    try {
      await navigator.clipboard.writeText(link());
      running(false, "The link is copied.");
    } catch {
      running(false, link());
    }
  });

  const isReturn = "untouched" in form.dataset || (sessionStorage.signedIn && sessionStorage.queryAt === asked());
  sessionStorage.signedIn = "";
  area.value = keptText() ?? (isReturn ? sessionStorage.query : null) ?? area.value;
  form.classList.add("coloured");
  paint();
  keep();
  if (form.dataset.place) {
    const [line, column] = form.dataset.place.split(":").map(Number);
    const at = area.value.split("\n").slice(0, line - 1).reduce((sum, one) => sum + one.length + 1, column - 1);
    copy.children[line - 1]?.classList.add("bad");
    area.setSelectionRange(at, at + 1);
    area.focus();
  }
})();
