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
    if target is None:
        return "reported"
    return "met" if median(ours) >= target * median(theirs) else "missed"


def table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def side_rows(work, peak_flops):
    for name, turns in work["sides"].items():
        if turns:
            figures = [turn["figure"] for turn in turns]
            share = peak_flops and median(turns) * work["row_flops"] / peak_flops
            yield [
                name,
                f"{short(median(turns))} {work['unit']}",
                f"{short(min(figures))} to {short(max(figures))}",
                f"{share:.0%}" if share else "",
                f"{max(turn['peak_bytes'] for turn in turns) / 1e6:,.0f}",
                f"{loss(turns):.4f}" if loss(turns) else "",
            ]


def ratio_rows(work):
    """A target has a verdict only if all its sides have figures: a missing one may be fastest."""
    sides = work["sides"]
    for our_name, their_names, target in work["targets"]:
        wanted = "" if target is None else f"{target:g}"
        if missing := [name for name in (our_name, *their_names) if not sides[name]]:
            reason = work["skipped"] or f"no figure for {'; '.join(missing)}"
            against = their_names[0] if len(their_names) == 1 else "the fastest peer"
            yield [our_name, against, "", wanted, f"skipped: {reason}"]
            continue
        fastest = max(their_names, key=lambda name: median(sides[name]))
        ours, theirs = sides[our_name], sides[fastest]
        ratio = f"{median(ours) / median(theirs):.2f}"
        yield [our_name, fastest, ratio, wanted, verdict(ours, theirs, target)]


def titled(works, rows_of):
    return [
        ["" if number else work["title"], *row]
        for work in works
        for number, row in enumerate(rows_of(work))
    ]


def markdown(works):
    """`works` are by name. If "peak" is among them, the shares of it are given."""
    peak = works["peak"]["sides"]["FMA peak"] if "peak" in works else []
    peak_flops = median(peak) if peak else 0
    ratios = table(
        ["Work", "Side", "Against", "Ratio", "Target", "Verdict"],
        titled(works.values(), ratio_rows),
    )
    sides = table(
        ["Work", "Side", "Median", "Range", "Of FMA peak", "Peak memory, MB", "Held-out loss"],
        titled(works.values(), lambda work: side_rows(work, peak_flops)),
    )
    return f"{ratios}\n\n{sides}"
