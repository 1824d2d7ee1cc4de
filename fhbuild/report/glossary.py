"""What each compact label means. A page says it on hover and in print, and measurement-notes.json has them all."""

from fhbuild.records.analysis import ESTIMATED
from fhbuild.records.comparison import REHEARSAL
from fhbuild.report.view import Text, Tone

MEANINGS = {
    "Passed": "Passes over the trials that have a valid result. A trial that the provider or the machine spoilt is in "
    "neither number.",
    "95% CI": "The interval of the pass rate: Wilson's, with a task's attempts as one cluster where several count.",
    "Attempt 1": "FrontierHarness v1.0 scores each task's first attempt. Verdicts count every attempt.",
    "All attempts": "Passes over the valid trials of every attempt.",
    "Median cost per task": "FrontierHarness's name for the cost per pass. It is not a statistical median.",
    "Cost per pass": "The available cost of the scored trials, failures included, divided by the passes. Prices are "
    "the benchmark's table, not a bill.",
    "Cost per task": "The mean over tasks of each task's mean cost, failures included, at list prices.",
    "Time per pass": "The mean over tasks of each task's mean time, failures included, divided by the pass rate.",
    "First-cold": "Priced as if each trial's first call had found nothing in the provider's cache.",
    "Observed": "The recorded tokens at the table's prices, with no repricing of the first call.",
    "Spent": "The observed cost of every attempt and every try, invalid and superseded ones included.",
    "Lower bound": "The true cost is at least this: some call lacks usage, or some trial lacks a whole cost.",
    "Model has no price": "Tokens were recorded, but the benchmark's price table does not list the model.",
    "Over passes": "Failed trials are left out. n/m passes says how many of the passes were measured.",
    "Median cache hit rate": "The median, over the measured passes, of cached input without the first call's over all "
    "input. With fewer measured passes than passes, the aggregate in candidate.json stays null.",
    "Cache hit rate": "Cached input over all input of the scored trials, failures included.",
    "Raw cached ÷ input": "A trial's observed ratio where the normalized rate is unknown. It is in no aggregate.",
    "Median successful runtime": "The runner's wall time for a whole trial, over the measured passes. Not latency.",
    "Comparable": "The run kept the benchmark's rules, so it is ranked with the published results.",
    "Unranked": "Nothing shows that the conditions equal those of the published results, or some task has no result.",
    "Provisional": "Placed and ranked by display_rank=true. It is not comparable, and never on the frontier.",
    "Subset": "Some of the benchmark's tasks were not run, or have no valid result.",
    "Outside the benchmark": "These are not the benchmark's tasks, so no published result applies to them.",
    "For reference": "The published results are of other tasks, or of a real model, so this run is not set among them.",
    "Claims comparability": "The imported run calls itself comparable. That ranks nothing.",
    "Task files differed": "The published baselines did not run the files of terminal-bench@2.0. Those of theirs that "
    "were read allow no internet, and one has another time limit and one another instruction. A task that only this "
    "run solved may show no more than network access.",
    "Aggregates only": "The published board has no result for each task, so no paired verdict is possible. Give "
    "Arena's lite.json as benchmark.results for verdicts and the grid.",
    "Pooled board": "The published figures pool five models. Those of one model are not like for like.",
    "Times depend on load": "Published times fall by about half from attempt 1 to attempt 4 with no change in passes, "
    "so a new run may look faster for no merit of its own.",
    "Second-hand prices": "The benchmark publishes no price table. These are LiteLLM's prices for Baseten.",
    "Ruled a failure": "A person ruled the pass to be reward hacking, in benchmark.rulings. It keeps its cost.",
    "Model": "The model that served the run, as the provider names it.",
    "Topology": "The harness ran as a service, where the published ones ran as a command in the task's container.",
    "Checkpoints": "Trials started from more than one build of the harness.",
    "One shared checkpoint": "Every trial started from one build. The published runs had one for each task.",
    "Egress": "Which hosts a trial could reach. The policy of the published runs is unknown.",
    "Prices overridden": "Costs use another table than the benchmark's own.",
    "Unchecked": "A recorded status with no raw evidence behind it.",
    "Rules": "The benchmark's rules for a fair comparison. One is held, broken, or unknown where no record shows it.",
    "Audit": "Flags mark evidence that a person should read. The range takes each doubtful result both ways; the "
    "score is unchanged.",
    "Regraded": "The agent did not run again. This run's verifier graded the work kept from another try, and the "
    "calls and the cost are that try's.",
    "Replicates": "Other runs were made under the same conditions. Reproducibility lists them all.",
    "Earlier tries": "Tries that were invalid or superseded. They are in no score, but they were paid for.",
    "Verdict": "A paired test of passes on tasks in general. Not distinguishable means that chance could give the "
    "gap, not that the two are equal.",
    "Cost verdict": "A paired sign-flip test of each task's log cost, with the geometric mean of the ratios. Tasks "
    "with an unknown, lower-bound or zero cost are left out.",
    "Gate": "Whether these very tasks got worse, by the exact test stratified by task. fail_on=regression uses it.",
    "Holm": "Each p is corrected for the number of comparisons on this page.",
    "Matched": "The control is a published harness, run under the same conditions, and it gave its published result.",
    "Unmatched": "No published harness was reproduced under these conditions. Two runs can still be compared.",
    "Model × harness": "The model, and the harness's declared id and permission tier.",
    "Declared tools": "The tools in the harness's file, against those that its requests offered to the model.",
    "Denied": "The model called a tool that the harness did not offer or does not declare.",
    "Timed out": "The agent, the verifier or the whole trial reached its time limit.",
    "Results": "A failure is the harness's own. An invalid trial is the provider's or the machine's, and is run again.",
    "★ Solved": "A pass on a task for which every baseline has exactly one result, a valid failure.",
    "Estimated split": ESTIMATED,
    "Transcripts": "Only a trial with a transcript can be explained. The cost of the others is not split.",
    "Cache breaks": "Calls that paid the fresh price for input that had been sent before. The loss is an estimate.",
    "Unexplained misses": "An imported trajectory holds the conversation and not its requests, so it cannot show "
    "whether the harness or the provider caused a miss.",
    "Findings": "What fixed rules found in the transcripts. No model judged them, and they change no score.",
    "Parting": "The two tries made the same tool calls up to here. What follows is where they first differ.",
    "Over time": "The runs of one harness that have as many trials. They may differ in model or in tasks: a dot's "
    "settings are on hover.",
    "Sweep": "How many different models and harnesses the variants have.",
    REHEARSAL: "A script played each task's reference solution. Its costs exercise the metering; nothing was spent.",
}


def label(term: str, text: str = "", note: str = "", tone: Tone = "", href: str | None = None) -> Text:
    """A label that `term` explains. Its text is the term itself unless one is given."""
    return Text(text or term, note, tone, href, terms=(term,))
