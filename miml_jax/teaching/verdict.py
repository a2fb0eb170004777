"""A network's comparison with the run that taught it, in words."""

import math

from miml_jax.teaching.comparison import Comparison
from miml_jax.wording import number_of


def _figures(*values: float) -> str:
    return "".join("        -" if math.isnan(value) else f"{value:9.3f}" for value in values)


def _table(found: Comparison) -> list[str]:
    width = max(len(name) for name in (*found.classes, "mean"))
    rows = [
        f"{'':{width}}{'IoU':>18}{'right on the answered pixels':>32}",
        f"{'':{width}}{'network':>9}{'run':>9}{'network':>12}{'run':>9}{'pixels':>11}",
    ]
    for label, name in enumerate(found.classes):
        iou, right = _figures(*found.iou[:, label]), _figures(*found.right[:, label])
        rows.append(f"{name:{width}}{iou}   {right}{found.answered[label]:11,.0f}")
    return [*rows, f"{'mean':{width}}{_figures(*found.means())}"]


def _basis(found: Comparison) -> str:
    where = f"On {number_of(found.held_back_images, 'image')} that the network has not seen"
    if not found.held_back_images:
        where = "On the image that it has learned from, as none could be held back"
    if found.by_people > 0.9:
        return f"{where}, against people's masks, which the run has seen:"
    return (
        f"{where}. The truth is taken from people's pixels ({found.by_people:.1%}), which the run "
        "has seen, and from the run's own probabilities elsewhere. That favours the run, so that "
        "an equally good network trails it by about 0.09:"
    )


def _quality(found: Comparison) -> str:
    lead, lost = found.means()[0] - found.means()[1], found.worse_classes()
    gap = f"{-lead:.3f}" + f" ± {found.error:.3f}" * (found.error > 0) + " of mean IoU"
    if found.is_worse():
        said = f"The network is worse than the run, by {gap} in this table."
    elif found.trails():
        said = (
            f"The network trails the run by {gap}, but these images are too few to call it worse."
        )
    else:
        is_ahead = lead > max(found.error, 0.005)
        said = f"The network is {'ahead of' if is_ahead else 'about level with'} the run."
    said += f" It falls well behind on {', '.join(lost)}." if lost else ""
    if found.trails() and not found.is_worse():
        return f"{said} `miml evaluate` or `miml check` can compare the two on more."
    if not (found.is_worse() or lost):
        return said
    if found.quick:
        return f"{said} Train without --quick: that form also sees the backbone's tokens."
    return f"{said} Keep to the run for the best masks. For speed alone, there is --quick."


def _speed(found: Comparison) -> list[str]:
    own, other = found.seconds
    if math.isnan(own):
        return []
    said = f"It takes {own:.3g} s an image and the run {other:.3g} s,"
    said += f" so it is {other / own:.1f} times as fast."
    return [said + ("" if found.quick else " --quick trains a form that needs no backbone.")]


def in_words(found: Comparison) -> str:
    lines = [_basis(found), "", *_table(found), "", _quality(found)]
    if not math.isnan(found.object_f1):
        against = "people's objects, or the run's where they have given none"
        lines.append(f"Against {against}, its F1 is {found.object_f1:.3f}.")
    lines += _speed(found)
    if found.steps < found.planned_steps:
        lines.append(
            f"The time was up after {found.steps} of {found.planned_steps} steps. The same command "
            "goes on from there."
        )
    return "\n".join(lines)
