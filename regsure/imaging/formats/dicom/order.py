"""The slices of a DICOM series, sorted into stacks and time points."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from regsure.imaging.formats.dicom.slices import DAY_MS
from regsure.imaging.formats.dicom.source import Slice

Stack = list[Slice]
SAME_PLACE_MM = 0.01
_SAME_GRID = 1e-3
_CROWDED = 0.4  # Slices closer than this part of their thickness may belong to different volumes.
_PHASE_SPREAD = 0.25  # Of the longest trigger delay. Delays within less only jitter, and are no phases of a cycle.


def grouped(slices: Iterable[Slice], key: Callable[[Slice], Hashable]) -> list[Stack]:
    groups = defaultdict(list)
    for one in slices:
        groups[key(one)].append(one)
    return list(groups.values())


def _by_place(stack: Stack) -> list[Stack]:
    places: list[Stack] = []
    for one in sorted(stack, key=lambda one: one.depth):
        if not places or one.depth - places[-1][0].depth > SAME_PLACE_MM:
            places.append([])
        places[-1].append(one)
    return places


def stacks_of(series: Stack) -> list[Stack]:
    """Parallel slices of one size and contrast. Lone localizers are left out."""
    grids: list[tuple[np.ndarray, Stack]] = []
    for one in series:
        grid = np.array([*one.shape[:2], len(one.shape), *(one.spacing or (0, 0)), *one.axes.flat])
        stack = next((stack for other, stack in grids if np.abs(grid - other).max() < _SAME_GRID), None)
        if stack is None:
            grids.append((grid, stack := []))
        stack.append(one)
    stacks = []
    for stack in [stack for _, stack in grids if len(stack) > 1] or [stack for _, stack in grids]:
        repeats = len(_by_place(stack)) < len(stack)
        contrasts = grouped(stack, lambda one: one.contrast) if repeats else [stack]
        stacks += sorted(contrasts, key=lambda part: part[0].contrast[:3])
    return stacks


def _past_midnight(stack: Stack) -> Stack:
    """Where the date is missing or masked, the clock starts again at midnight."""
    clocks = np.array([one.times["clock"] for one in stack])
    if len(set(clocks // DAY_MS)) > 1 or np.ptp(clocks) < DAY_MS / 2:
        return stack
    clocks[clocks % DAY_MS < DAY_MS / 2] += DAY_MS
    return [replace(one, times=one.times | {"clock": clock}) for one, clock in zip(stack, clocks, strict=True)]


def _in_cycles(repeats: Stack, outer_tags: list[str]) -> Stack:
    """Sorted repeats, where a trigger delay that recurs starts another cycle, as after a control and a label pulse."""
    ordered = []
    for together in grouped(repeats, lambda one: tuple(one.times[tag] for tag in outer_tags)):
        cycles = zip_longest(*grouped(together, lambda one: one.times["trigger"]))
        ordered += [one for cycle in cycles for one in cycle if one]
    return ordered


def _in_time_order(places: list[Stack]) -> list[Stack] | None:
    """The repeats at each place in the order that most tags agree on, or None if no tag tells them apart."""

    def tells(*tags: str) -> bool:
        return all(len({tuple(one.times[tag] for tag in tags) for one in place}) == len(place) for place in places)

    def order(*tags: str) -> list[Stack]:
        return [sorted(place, key=lambda one: [one.times[tag] for tag in tags]) for place in places]

    tags = list(places[0][0].times)
    delays = [one.times["trigger"] for one in places[0]]
    if np.ptp(delays) < _PHASE_SPREAD * max(delays):
        tags.append(tags.pop(tags.index("trigger")))
    voters = [tag for tag in tags[: tags.index("frame")] if tells(tag)]
    if not voters or voters[0] in ("phase", "instance"):
        if not tells(*tags):
            return None
        return [_in_cycles(place, tags[: tags.index("trigger")]) for place in order(*tags)]
    orders = [order(tag) for tag in voters]
    return max(orders, key=orders.count)


def time_points(stack: Stack) -> list[Stack]:
    """The stack as one volume for each time. It stays whole if it has no clear order, and is refused when read."""
    stack = _past_midnight(stack)
    places = _by_place(stack)
    if len({len(place) for place in places}) == 1 and len(places) < len(stack):
        ordered = _in_time_order(places)
        return [list(volume) for volume in zip(*ordered, strict=True)] if ordered else [stack]
    gaps = np.diff(sorted(one.depth for one in stack))
    if len(stack) == 1 or gaps.min() > max(_CROWDED * (stack[0].thickness or 0), SAME_PLACE_MM):
        return [stack]
    # Slices are missing, or the scanner followed the head. Only a tag that numbers whole volumes can sort those.
    for tag in "phase", "reference", "acquisition", "trigger", "instance":
        volumes = sorted(grouped(stack, lambda one: one.times[tag]), key=lambda volume: volume[0].times[tag])  # noqa: B023
        starts, ends = zip(*((min(depths), max(depths)) for depths in map(_depths, volumes)), strict=True)
        overlap = len(volumes) > 1 and len(volumes[0]) > 1 and max(starts) <= min(ends) + SAME_PLACE_MM
        if overlap and all(len(_by_place(volume)) == len(volume) for volume in volumes):
            return volumes
    return [stack]


def _depths(stack: Stack) -> list[float]:
    return [one.depth for one in stack]


def frame_times(volumes: list[Stack]) -> np.ndarray | None:
    """In milliseconds: the frames' reference times, or else the trigger delays or the clock, whichever runs further."""
    reference, trigger, clock = (
        np.array([min(one.times[tag] for one in volume) for volume in volumes])
        for tag in ("reference", "trigger", "clock")
    )
    rising = [times for times in (reference, trigger, clock - clock[0]) if len(times) > 1 and np.diff(times).min() > 0]
    if rising and rising[0] is reference:
        return reference
    return max(rising, key=lambda times: round(np.ptp(times)), default=None)
