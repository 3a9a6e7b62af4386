"""Medians, ratios and verdicts from the works in compare.py's JSON."""

import statistics

LOSS_TOLERANCE = 0.005


def median(turns):
    return statistics.median(turn["figure"] for turn in turns)


def loss(turns):
    """The mean over the turns, which differ in their seeds. None for work that is not training."""
    return statistics.mean(turn["loss"] for turn in turns) if "loss" in turns[0] else None


def short(number):
    for size, suffix in [(1e9, "G"), (1e6, "M"), (1e3, "k")]:
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def verdict(ours, theirs, target):
    if loss(ours) and loss(theirs) and loss(ours) > loss(theirs) * (1 + LOSS_TOLERANCE):
        return f"does not count: the loss is {loss(ours) / loss(theirs) - 1:.1%} worse"
    return "met" if median(ours) >= target * median(theirs) else "missed"


def table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def side_rows(work):
    for name, turns in work["sides"].items():
        if turns:
            figures = [turn["figure"] for turn in turns]
            yield [
                name,
                f"{short(median(turns))} {work['unit']}",
                f"{short(min(figures))} to {short(max(figures))}",
                f"{max(turn['peak_bytes'] for turn in turns) / 1e6:,.0f}",
                f"{loss(turns):.4f}" if loss(turns) else "",
            ]


def ratio_rows(work):
    for our_name, their_name, target in work["targets"]:
        ours, theirs = work["sides"][our_name], work["sides"][their_name]
        if ours and theirs:
            ratio = f"{median(ours) / median(theirs):.2f}"
            yield [our_name, their_name, ratio, f"{target:g}", verdict(ours, theirs, target)]


def titled(works, rows_of):
    return [
        ["" if number else work["title"], *row]
        for work in works
        for number, row in enumerate(rows_of(work))
    ]


def markdown(works):
    ratios = ["Work", "Side", "Against", "Ratio", "Target", "Verdict"]
    sides = ["Work", "Side", "Median", "Range", "Peak memory, MB", "Held-out loss"]
    return f"{table(ratios, titled(works, ratio_rows))}\n\n{table(sides, titled(works, side_rows))}"
