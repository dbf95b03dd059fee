// The selected trader's prompts and responses at the cursor.

const transcriptCache = [];

/** A static page decodes its embedded transcript on first use. A live view fetches each step. */
async function loadAttempts(index, trader, step) {
  const { live, transcripts } = view.report;
  let transcript;
  if (live) {
    transcript = await decodeArrays(await (await fetch(`calls/${step}/${trader}`)).json());
  } else if (transcripts[index]) {
    transcript = await (transcriptCache[index] ??= decodeArrays(transcripts[index]));
  } else {
    return null;
  }
  const sampledStep = step - (step % transcript.every);
  const attempts = [];
  const firstRow = findFloorIndex(transcript.step, sampledStep - 1) + 1;
  for (let row = firstRow; transcript.step[row] === sampledStep; row++) {
    if (transcript.trader[row] !== trader) continue;
    const readText = (column) => [column, transcript.texts[transcript[column][row]]];
    attempts.push({
      ...Object.fromEntries(["context", "prompt", "reply", "failure"].map(readText)),
      call: transcript.call[row],
      attempt: transcript.attempt[row],
      result: transcript.results[transcript.result[row]],
    });
  }
  return { attempts, step: sampledStep, every: transcript.every };
}

/** Renders a reply that maps options to probabilities as bars. Returns null for other replies. */
function renderProbabilities(reply) {
  let probabilities;
  try {
    probabilities = Object.entries(JSON.parse(reply));
  } catch {
    return null;
  }
  const isProbability = ([, probability]) =>
    typeof probability === "number" && probability >= 0 && probability <= 1;
  if (probabilities.length < 2 || !probabilities.every(isProbability)) return null;
  const renderBar = ([option, probability]) => [
    html.span({}, option),
    html.i({
      style: { width: formatPercent(probability), background: view.report.colours.actions[option] },
    }),
    html.span({}, `${(100 * probability).toFixed(1)}%`),
  ];
  return createDiv("probabilities", probabilities.map(renderBar));
}

function renderAttempts({ attempts, step, every }, usesModel) {
  const renderAttempt = ({ context, prompt, reply, failure, call, attempt, result }) => {
    const suffix = attempts.length > 1 ? ` (call ${call + 1}, attempt ${attempt})` : "";
    const probabilities = renderProbabilities(reply);
    return [
      html.h3({}, `Prompt${suffix}`),
      html.pre({ className: "prompt" }, prompt),
      html.h3({}, probabilities ? "Response: probability of each option" : "Response"),
      probabilities ?? (reply && html.pre({ className: "reply" }, reply)),
      result !== "usable" && html.p({ className: "failure" }, `Failed (${result}). ${failure}`),
      context && createDetails("Preceding messages", html.pre({}, context)),
    ];
  };
  const isOtherStep = step !== view.step && (usesModel || attempts.length > 0);
  return [
    isOtherStep &&
      createNoteParagraph(
        `To limit its size, the page stores the calls of one step in ${every}. This is step ${formatInteger(step)}.`,
      ),
    attempts.map(renderAttempt),
    usesModel && !attempts.length && createNoteParagraph("No model call at this step."),
  ];
}
