"""Modules as nested rectangles, each as large as its time."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from solbound.support.formats import duration, share
from solbound.views.blocks import Fields
from solbound.views.charts.plotting import chart, hover, label
from solbound.views.page import COLOURS, Section

MOST_BOXES = 600
_FEWEST_ALIKE = 4


@dataclass
class _Box:
    """A module, or several that are alike."""

    name: str
    path: str
    parent: "_Box | None" = None
    members: int = 0
    seconds: float = 0
    """With the modules inside it."""
    compared: float = 0
    compute_bound: float = 0
    """The time of its own kernels that are."""
    inside: dict[str, "_Box"] = field(default_factory=dict)

    def child(self, name: str, path: str) -> "_Box":
        if name not in self.inside:
            self.inside[name] = _Box(name, path, self)
        return self.inside[name]

    def add(self, seconds: float, compared: float) -> None:
        self.seconds += seconds
        self.compared += compared

    def show_own_kernels(self) -> None:
        """Gives a box to the time that is in none of the modules inside it, which would be a blank."""
        own = self.seconds - sum(each.seconds for each in self.inside.values())
        if self.inside and own > 0.01 * self.seconds:
            path = f"the own kernels of {self.path}"
            self.inside[""] = _Box("(own)", path, self, seconds=own, compute_bound=self.compute_bound)


def _ranked(root: _Box) -> list[_Box]:
    """The largest first. None takes longer than its parent, so each comes after its own."""
    boxes = [root]
    for box in boxes:
        box.show_own_kernels()
        boxes += [each for each in box.inside.values() if each.seconds > 0]
    return [root, *sorted(boxes[1:], key=lambda box: -box.seconds)]


def _treemap(caption: str, root: _Box, compared: str) -> Section | None:
    ranked = _ranked(root)
    if len(ranked) == 1:
        return None
    boxes = ranked[: MOST_BOXES + 1]
    if len(ranked) > len(boxes):
        caption += f" The largest {MOST_BOXES:,} of {len(ranked) - 1:,} are drawn."
    ids = {id(box): f"box{k}" for k, box in enumerate(boxes)}
    own = [box.seconds - sum(each.seconds for each in box.inside.values() if id(each) in ids) for box in boxes]

    def about(box: _Box) -> str:
        others = f"and {box.members - 1:,} more like it" * (box.members > 1)
        time = f"{duration(box.seconds)}, {share(box.seconds, root.seconds)} of all"
        return hover(box.path, others, time, f"{compared}: {duration(box.compared)}" * bool(box.compared))

    def colour(box: _Box) -> str:
        # Translucent, so that text of the page's own colour reads on it.
        if box.inside:
            return COLOURS["neutral"] + "14"
        return COLOURS["compute" if 2 * box.compute_bound > box.seconds else "memory"] + "88"

    data = {
        "type": "treemap",
        "ids": list(ids.values()),
        "parents": [ids.get(id(box.parent), "") for box in boxes],
        "labels": [label(box.name) for box in boxes],
        "values": [max(seconds, 0) / root.seconds for seconds in own],
        "text": [duration(box.seconds) for box in boxes],
        "hovertext": list(map(about, boxes)),
        "hoverinfo": "text",
        "textinfo": "label+text",
        "textfont": {"size": 11},
        "marker": {
            "colors": list(map(colour, boxes)),
            "line": {"width": 0},
            "pad": {"t": 17, "l": 2, "r": 2, "b": 2},
            "cornerradius": 2,
        },
        "tiling": {"pad": 2},
        "pathbar": {"thickness": 20},
    }
    figure = chart([data], margin={"l": 0, "r": 0, "t": 24, "b": 0}, uniformtext={"minsize": 10, "mode": "hide"})
    return Section("Modules", f"{caption} Click to go inside.", [figure])


def _alike(modules: Iterable[Fields]) -> dict[str, str]:
    """One name for numbered siblings with the same work and traffic, such as the layers of a language model."""
    groups: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for row in modules:
        parent, _, name = row["name"].rpartition(".")
        if name.isdecimal():
            groups[parent, *(row["unfused"][key] for key in ("macs", "vector_ops", "bytes"))].append(row["name"])
    names: dict[str, str] = {}
    for paths in groups.values():
        if len(paths) >= _FEWEST_ALIKE:
            first, second, last = (paths[k].rpartition(".")[2] for k in (0, 1, -1))
            names |= dict.fromkeys(paths, f"{first}, {second} ... {last}")
    return names


def model_treemap(report: Fields) -> Section | None:
    root = _Box("all", "all", seconds=report["bounds"]["unfused"]["seconds"])
    boxes, alike = {"": root}, _alike(report["modules"])
    for row in report["modules"]:
        path, bound = row["name"], row["unfused"]
        parent, _, name = path.rpartition(".")
        if name.isdecimal():
            name = alike.get(path) or path[parent.rstrip("0123456789.").rfind(".") + 1 :]
        box = boxes[path] = boxes[parent].child(name, path)
        box.members += 1
        box.add(bound["seconds"], row["fused"]["seconds"])
    for row in report["kernels"]:
        if row["unfused"]["bottleneck"] == "compute":
            boxes[row["module"]].compute_bound += row["unfused"]["seconds"]
    return _treemap("Area is the unfused bound, and orange is mostly compute-bound.", root, "fused")


def _classes(path: str) -> list[str]:
    """PyTorch numbers every instance, as in Block_3/Linear_7. Other scopes only have the slashes."""
    *numbered, rest = re.split(r"_\d+(?:/|$)", path)
    return [name for name in numbered + rest.split("/") if name]


def trace_treemap(report: Fields) -> Section | None:
    root = _Box("all", "all")
    for row in report["modules"]:
        figures = row["measured_seconds"], row["bound_seconds"]
        box, classes = root, _classes(row["name"])
        box.add(*figures)
        for depth, name in enumerate(classes, 1):
            box = box.child(name, "/".join(classes[:depth]))
            box.add(*figures)
    return _treemap("Area is measured time, summed over the modules of one class.", root, "floor")
