// The headlines and posts up to the cursor, newest first, with each post's author and readers.

const FEED_PAGE_SIZE = 30;

function listReaders({ reads }, step, author) {
  const rows = findEqualIndices(reads.step, step).filter((row) => reads.author[row] === author);
  return rows.map((row) => reads.reader[row]);
}

/** Returns the step and author of each post that `trader` read. The last result is cached. */
function getReadKeys(feed, trader) {
  if (feed.cache?.trader !== trader) {
    const { step, author, reader } = feed.reads;
    feed.cache = { trader, keys: new Set() };
    reader.forEach((each, i) => each === trader && feed.cache.keys.add(`${step[i]} ${author[i]}`));
  }
  return feed.cache.keys;
}

function renderMessage(report, [step, author, text]) {
  const { feed } = report.run;
  const readers = listReaders(feed, step, author);
  const readerNote =
    step + 1 < feed.firstReadStep
      ? "This run did not log its readers."
      : readers.length
        ? [`Read by ${formatInteger(readers.length)}: `, renderTraderLinks(report, readers, 3)]
        : "Nobody has read it.";
  const source = author < 0 ? html.b({}, "Headline") : createTraderLink(report.traders[author]);
  return html.li(
    { className: step === view.step ? "current" : "" },
    createNoteParagraph(createStepLink(step), " · ", source),
    html.p({ className: "text" }, text),
    author >= 0 && html.p({ className: "note readers" }, readerNote),
  );
}

/** With a selected trader, lists only the headlines and the posts that it wrote or read. */
function renderFeed(report, maxCount, onMore) {
  const { feed } = report.run;
  const trader = report.traders.indexOf(view.trader);
  const readKeys = getReadKeys(feed, trader);
  const isRelevant = ([step, author]) =>
    trader < 0 || author < 0 || author === trader || readKeys.has(`${step} ${author}`);
  const messages = [];
  for (let i = feed.messages.length - 1; i >= 0 && messages.length <= maxCount; i--) {
    if (feed.messages[i][0] <= view.step && isRelevant(feed.messages[i]))
      messages.push(feed.messages[i]);
  }
  const notes = [
    trader < 0 ? "Up to the cursor." : "What the selected trader wrote or read, up to the cursor.",
    feed.every > 1 && `One step in ${feed.every}.`,
    feed.omittedPostCount &&
      `The page was made without its ${formatCount(feed.omittedPostCount, "post")}.`,
  ];
  return [
    createHeading(
      [renderBadge(report), "Headlines and posts"],
      createNote(flattenTruthy(notes).join(" ")),
    ),
    html.ol(
      {},
      messages.slice(0, maxCount).map((message) => renderMessage(report, message)),
      messages.length > maxCount && html.li({}, createLink("Show earlier ones", onMore)),
    ),
    !messages.length && createNoteParagraph("None yet."),
  ];
}

function initFeed() {
  let maxCount = FEED_PAGE_SIZE;
  const showMore = () => {
    const scrollTops = [...getElement("feed").querySelectorAll("ol")].map((list) => list.scrollTop);
    maxCount += FEED_PAGE_SIZE;
    showFeed();
    getElement("feed")
      .querySelectorAll("ol")
      .forEach((list, i) => (list.scrollTop = scrollTops[i]));
  };
  const showFeed = () => {
    const hasFeed = ({ run }) => run && (run.feed.messages.length || run.feed.omittedPostCount);
    const reports = getReports().filter(hasFeed);
    getElement("feed").hidden = !reports.length;
    updateChildren(
      getElement("feed"),
      reports.map((each) => renderFeed(each, maxCount, showMore)),
    );
  };
  subscribe("step trader", showFeed);
}
