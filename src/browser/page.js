// The part of scrape that runs in a page. It has a JavaScript world of its own, which the page's scripts cannot reach.
// A query is {css} or {xpath}. `options` has the queries `items`, `fields`, `waitFor` and `click`, and `readsTables`.
(options) => {
  const MARK = "data-scrape-contains";
  const CONTAINS = /:contains\(\s*(?:(["'])((?:\\.|(?!\1).)*)\1|([^)]*?))\s*\)/gi;
  /** @type {WeakMap<Element, {id: number, html: string, fields: number}>} What has been reported of each item's element. */
  const reported = new WeakMap();
  let lastId = options.firstId;
  /** @type {Element[]} Empty copies of the ancestors of the last item that was seen, from the outermost. */
  let ancestors = [];

  /** @param {string} text @returns {number} FNV-1a, from a chosen start. */
  const hash = (text, state = 0x811c9dc5) => {
    for (let index = 0; index < text.length; index++) state = Math.imul(state ^ text.charCodeAt(index), 0x01000193);
    return state >>> 0;
  };

  /** @param {string} text @returns {number} 52 bits. */
  const wideHash = (text) => hash(text) * 0x100000 + (hash(text, 1) >>> 12);

  /** @param {Node} node @returns {string} */
  const textOf = (node) => (node.textContent ?? "").replace(/\s+/g, " ").trim();

  /**
   * A copy of the page in which nothing runs or loads, with the content of shadow trees where it is shown.
   * @returns {{root: Document, original: (copy: Element) => Element}}
   */
  const copyPage = () => {
    const root = document.implementation.createHTMLDocument();
    const originals = new Map();
    root.documentElement.remove();
    const waiting = document.documentElement ? [[document.documentElement, root]] : [];
    while (waiting.length) {
      const [node, parent] = waiting.pop();
      if (node.localName === "noscript") continue;
      const isSlot = node.localName === "slot" && node.getRootNode() !== document;
      const copy = isSlot ? parent : parent.appendChild(root.importNode(node, node.localName === "template"));
      if (!isSlot) originals.set(copy, node);
      const children = isSlot ? node.assignedNodes({ flatten: true }) : (node.shadowRoot ?? node).childNodes;
      for (let index = children.length - 1; index >= 0; index--) waiting.push([children[index], copy]);
    }
    return { root, original: (copy) => originals.get(copy) };
  };

  const needsCopy = [options.items, options.waitFor, options.click, ...options.fields].some((query) =>
    query?.css?.toLowerCase().includes(":contains("),
  );

  /** The page as queries see it. That is the page itself, unless they need a copy. */
  const view = () => {
    const hasShadows = Array.prototype.some.call(document.querySelectorAll("*"), (element) => element.shadowRoot);
    return needsCopy || hasShadows ? copyPage() : { root: document, original: (element) => element };
  };

  /** @param {Document | Element} root @returns {Element[]} */
  const find = (root, query) => {
    if (query.xpath) {
      const found = (root.ownerDocument ?? root).evaluate(query.xpath, root, null, XPathResult.ORDERED_NODE_SNAPSHOT_TYPE);
      const nodes = Array.from({ length: found.snapshotLength }, (_, index) => found.snapshotItem(index));
      return nodes.map((node) => (node instanceof Element ? node : (node.ownerElement ?? node.parentElement))).filter(Boolean);
    }
    // Browsers have no :contains(), so the elements that have its text are marked for a moment.
    const marks = [];
    const css = query.css.replace(CONTAINS, (_, quote, quoted, bare) => {
      const name = `${MARK}-${marks.length}`;
      const text = (quoted?.replace(/\\(.)/g, "$1") ?? bare).replace(/\s+/g, " ");
      const elements = [...root.querySelectorAll("*")].filter((element) => textOf(element).includes(text));
      elements.forEach((element) => element.setAttribute(name, ""));
      marks.push(() => elements.forEach((element) => element.removeAttribute(name)));
      return `[${name}]`;
    });
    const elements = root.matches?.(css) ? [root] : [...root.querySelectorAll(css)];
    marks.forEach((unmark) => unmark());
    return elements;
  };

  /** @param {Document} root @returns {Element[]} The items, without those that are inside another. */
  const findItems = (root) => {
    let items = options.items ? find(root, options.items) : [];
    if (options.readsTables) {
      items = items.flatMap((table) => [...table.querySelectorAll("tr:not(thead > tr, tfoot > tr):has(> td)")]);
    }
    let outer = null;
    return items.filter((item) => !outer?.contains(item) && (outer = item));
  };

  /** @param {Element} element */
  const scrollsDown = (element) =>
    element.scrollHeight > element.clientHeight + 1 && /auto|scroll/.test(getComputedStyle(element).overflowY);

  /** @param {Element} element Whether it scrolls only to the side. */
  const isSideways = (element) =>
    element !== document.scrollingElement && !scrollsDown(element) &&
    element.scrollWidth > element.clientWidth + 1 && /auto|scroll/.test(getComputedStyle(element).overflowX);

  /** @param {Element} element */
  const scrolls = (element) => scrollsDown(element) || isSideways(element);

  /** @param {Element | undefined} item @returns {Element[]} What can be scrolled to show more items, from the innermost. */
  const boxesOf = (item) => {
    const boxes = [];
    for (let node = item; node; node = node.assignedSlot ?? node.parentElement ?? node.getRootNode().host) {
      if (node !== item && node !== document.scrollingElement && scrolls(node)) boxes.push(node);
    }
    if (!item) {
      const area = (element) => element.clientWidth * element.clientHeight;
      const large = [...document.querySelectorAll("body, body *")].filter((it) => area(it) > innerWidth * 50 && scrolls(it));
      boxes.push(...large.sort((one, other) => area(other) - area(one)).slice(0, 1));
    }
    return [...boxes, document.scrollingElement].filter(Boolean);
  };

  /** @type {Element[]} */
  let boxes = [];
  /** Whether the page may have changed since `items` last looked at it. */
  let isStale = true;
  const observer = new MutationObserver(() => (isStale = true));

  return {
    /** Resolves once the page has drawn two frames, and so has run its observers and animation callbacks. */
    frames: () => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(() => resolve(null)))),

    state() {
      const { root } = view();
      const text = root.body?.textContent ?? "";
      const items = findItems(root);
      const hasValue = (element) => textOf(element) || element.matches("[href], [src], [content], [value]");
      const scopes = options.items ? items.slice(-10) : [root];
      const fields = options.fields.map((query) => scopes.flatMap((scope) => find(scope, query)).filter(hasValue));
      const sampled = [items.slice(-1), items.slice(-3), ...fields.map((found) => found.slice(-1))];
      const shownText = (elements) => elements.map((element) => element.innerText ?? element.textContent).join(" ");
      const asksNothing = !options.items && !options.fields.length;
      return {
        isLoaded: document.readyState === "complete",
        outline: hash(text.replace(/[0-9]+/g, "")),
        text: hash(text),
        elements: root.querySelectorAll("*").length,
        matches: asksNothing ? Number(Boolean(document.body?.innerText.trim())) : options.items ? items.length : fields.flat().length,
        samples: sampled.map((elements) => shownText(elements).trim().slice(0, 300).toWellFormed()),
        hasEveryField: fields.every((found) => found.length > 0),
        hasAwaited: !options.waitFor || find(root, options.waitFor).length > 0,
      };
    },

    /** The items that are in the page, or null if it is unchanged since the last call. */
    items() {
      if (!isStale) return null;
      const { root, original } = view();
      observer.observe(document, { subtree: true, childList: true, attributes: true, characterData: true });
      // The observer does not see into shadow trees.
      isStale = root !== document;
      const items = findItems(root);
      boxes = boxesOf(items.length ? original(items.at(-1)) : undefined);
      if (items.length) ancestors = [];
      for (let node = items.at(-1)?.parentElement; node && node !== root.body; node = node.parentElement) {
        ancestors.unshift(node.cloneNode());
      }
      const isRow = boxes.some((box) => isSideways(box) && box.clientHeight < 2 * (items.length ? original(items.at(-1)).offsetHeight : 0));
      const scrolled = boxes.reduce((sum, box) => sum + box.scrollTop + box.scrollLeft, 0);
      return items.map((item) => {
        const element = original(item);
        const html = item.outerHTML.toWellFormed();
        const known = reported.get(element) ?? { id: ++lastId };
        const selected = () => (options.readsTables ? [item] : options.fields.flatMap((query) => find(item, query)));
        const fields = html === known.html ? known.fields : wideHash(selected().map((part) => part.outerHTML).join(""));
        reported.set(element, { id: known.id, html, fields });
        const links = [item, ...item.querySelectorAll("[href]")].map((link) => link.getAttribute("href")).join(" ").trim();
        const { top, left, height } = element.getBoundingClientRect();
        return {
          element: known.id,
          // An item without text is known by its pictures.
          content: wideHash(textOf(item) ? textOf(item) + links : html),
          links: links ? wideHash(links) : 0,
          fields,
          isBlank: !textOf(item) && !links && !item.matches("[src], :has([src])"),
          top: (isRow ? left : top) + scrolled,
          height,
          html: html === known.html ? null : html,
        };
      });
    },

    /** Scrolls by less than what is in view, so that no row is passed over. Returns whether anything moved. */
    scroll(direction) {
      const wheel = new WheelEvent("wheel", { bubbles: true, composed: true, deltaY: direction * 100 });
      const moved = boxes.some((box) => {
        const before = box.scrollTop + box.scrollLeft;
        const step = isSideways(box) ? { left: box.clientWidth } : { top: Math.min(box.clientHeight, innerHeight) };
        if (box !== document.scrollingElement && !isSideways(box)) box.scrollIntoView({ block: "nearest", behavior: "instant" });
        box.scrollBy({ left: (step.left ?? 0) * 0.8 * direction, top: (step.top ?? 0) * 0.8 * direction, behavior: "instant" });
        return Math.abs(box.scrollTop + box.scrollLeft - before) >= 1;
      });
      // Some pages listen to the wheel, and not to the scrolling that it causes.
      boxes[0]?.dispatchEvent(wheel);
      // A page that fills a smaller window would have been scrolled there.
      if (!moved) document.dispatchEvent(new Event("scroll", { bubbles: true }));
      return moved;
    },

    /** Whether the view goes on below the lowest item. */
    isPastItems() {
      const { root, original } = view();
      const bottomOf = (element) => element.getBoundingClientRect().bottom;
      const end = Math.min(innerHeight, boxes.length > 1 ? bottomOf(boxes[0]) : Infinity);
      return Boolean(options.items) && !findItems(root).reverse().some((item) => bottomOf(original(item)) >= end - 1);
    },

    /** Clicks the first match that is shown and enabled. Returns whether there was one. */
    click() {
      const { root, original } = view();
      const isUsable = (element) =>
        element.checkVisibility({ visibilityProperty: true }) && !element.closest(":disabled, [aria-disabled=true], .disabled");
      const element = find(root, options.click).map(original).find(isUsable);
      for (const type of element ? ["pointerdown", "mousedown", "pointerup", "mouseup", "click"] : []) {
        element.dispatchEvent(new PointerEvent(type, { bubbles: true, cancelable: true, composed: true, view: window }));
      }
      return Boolean(element);
    },

    /**
     * The page's HTML, and null in its place if it is longer than `limit`. `items` is null, or the HTML of the items that
     * take the place of those in the page. `lost` counts the ones that the query does not find there.
     */
    html(items, limit) {
      const { root } = items ? copyPage() : view();
      root.querySelectorAll("noscript").forEach((element) => element.remove());
      if (items) {
        const present = findItems(root);
        const parent = present[0]?.parentElement ?? ancestors.reduce((outer, inner) => outer.appendChild(root.importNode(inner)), root.body);
        const range = root.createRange();
        range.selectNodeContents(parent);
        parent.insertBefore(range.createContextualFragment(items.join("")), present[0] ?? null);
        present.forEach((item) => item.remove());
      }
      const html = `<!DOCTYPE html>${root.documentElement?.outerHTML ?? ""}`;
      const lost = items ? Math.max(items.length - findItems(root).length, 0) : 0;
      return { html: html.length > limit ? null : html.toWellFormed(), lost };
    },

    /** Leaves the tab's next page nothing to find, and this one no timer to act with. */
    leave() {
      try {
        sessionStorage.clear();
      } catch {
        // A sandboxed page has no storage.
      }
      window.name = "";
      for (let timer = setTimeout(() => {}); timer > 0; timer--) clearTimeout(timer);
      return null;
    },
  };
}
