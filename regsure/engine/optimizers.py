"""Four optimizers behind one signature. Each minimises from many starts at once, one row of parameters for each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from regsure.compiled import compiled, inlined

# Takes parameters (k, p) and which starts they belong to (k,); gives costs (k,) and gradients (k, p).
Objective = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_REMEMBERED_STEPS = 10
_NEWTON_GROWTH, _DESCENT_GROWTH = 2.0, 1.25  # Of the trust radius, after a step that succeeded.
_HUGE_COST = 1e30  # Stands in for an infinite one, so that differences stay finite.
_STEPS_PER_SWEEP = 6  # The gradient steps that one of Powell's sweeps is worth.
_FURTHEST_VERTEX = 3  # In strides. A parabola says nothing further out.
_TEMPERATURE, _ADAPTATION = 0.15, 0.2  # In typical changes of the cost; and how fast those are learnt.


@dataclass(frozen=True)
class Schedule:
    """Lengths are in the parameters' own unit, and bound the change of any one parameter."""

    step: float  # The first step; later ones are at most twice as long.
    tolerance: float  # A start is finished when its steps are shorter than this.
    iterations: int  # The most gradient steps. The optimizers that use no gradient get more evaluations.
    seed: int = 0
    check: Callable[[], None] | None = None  # Called at each iteration; it may raise to cancel.


@inlined
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@compiled
def _curved_direction(
    gradient: np.ndarray, moves: np.ndarray, changes: np.ndarray, count: int, out: np.ndarray
) -> None:
    """The limited-memory BFGS step, from the last moves and the changes of gradient that they brought."""
    memory = len(moves)
    shares, curvatures = np.empty(memory), np.empty(memory)  # The two-loop recursion (Nocedal, 1980).
    for i in range(len(out)):
        out[i] = -gradient[i]
    for age in range(min(count, memory)):
        slot = (count - 1 - age) % memory
        curvatures[slot] = _dot(moves[slot], changes[slot])
        shares[slot] = _dot(moves[slot], out) / curvatures[slot]
        for i in range(len(out)):
            out[i] -= shares[slot] * changes[slot, i]
    if count:
        slot = (count - 1) % memory
        scale = curvatures[slot] / _dot(changes[slot], changes[slot])
        for i in range(len(out)):
            out[i] *= scale
    for age in range(min(count, memory) - 1, -1, -1):
        slot = (count - 1 - age) % memory
        share = shares[slot] - _dot(changes[slot], out) / curvatures[slot]
        for i in range(len(out)):
            out[i] += share * moves[slot, i]


@compiled
def _advance(
    rows: np.ndarray,
    trial_costs: np.ndarray,
    trial_gradients: np.ndarray,
    state: np.ndarray,
    scalars: np.ndarray,
    history: np.ndarray,
    longest: float,
    tolerance: float,
    going: np.ndarray,
) -> None:
    """Take or refuse each row's trial, learn the curvature from it either way, and propose the next.

    For each start, `state` holds the best parameters, their gradient and the trial; `scalars` the best cost, the trust
    radius and the number of steps learnt; and `history` those steps and their changes of gradient.
    """
    memory = history.shape[2]
    for k in range(len(rows)):
        best, gradient, trial = state[0, rows[k]], state[1, rows[k]], state[2, rows[k]]
        moves, changes, own = history[0, rows[k]], history[1, rows[k]], scalars[rows[k]]
        cost, radius, count = own[0], own[1], int(own[2])
        length = curvature = 0.0
        for i in range(len(best)):
            length = max(length, abs(trial[i] - best[i]))
            curvature += (trial[i] - best[i]) * (trial_gradients[k, i] - gradient[i])
        if memory and curvature > 0 and trial_costs[k] < np.inf:
            for i in range(len(best)):
                moves[count % memory, i] = trial[i] - best[i]
                changes[count % memory, i] = trial_gradients[k, i] - gradient[i]
            count += 1
        if trial_costs[k] < cost:
            cost, radius = (
                trial_costs[k],
                min(longest, max(radius, (_NEWTON_GROWTH if memory else _DESCENT_GROWTH) * length)),
            )
            for i in range(len(best)):
                best[i], gradient[i] = trial[i], trial_gradients[k, i]
        else:
            radius = 0.5 * length
        _curved_direction(gradient, moves, changes, count, trial)
        proposed = 1e-300
        for i in range(len(best)):
            proposed = max(proposed, abs(trial[i]))
        # Without a curvature to go by, the step is as long as it may be.
        scale = radius / proposed if proposed > radius or count == 0 or curvature <= 0 else 1.0
        for i in range(len(best)):
            trial[i] = best[i] + scale * trial[i]
        own[0], own[1], own[2] = cost, radius, count
        going[k] = proposed > 1e-300 and radius >= tolerance and max(length, scale * proposed) >= tolerance


def _follow_gradient(objective: Objective, starts: np.ndarray, schedule: Schedule, memory: int) -> np.ndarray:
    state = np.stack([starts, np.zeros_like(starts), starts]).astype(float)
    scalars = np.tile([np.inf, schedule.step, 0.0], (len(starts), 1))
    history = np.empty((2, len(starts), memory, starts.shape[1]))
    rows = np.arange(len(starts))
    for _ in range(schedule.iterations + 1):
        if schedule.check:
            schedule.check()
        costs, gradients = (np.ascontiguousarray(part, float) for part in objective(state[2, rows], rows))
        going = np.empty(len(rows), bool)
        _advance(rows, costs, gradients, state, scalars, history, 2.0 * schedule.step, float(schedule.tolerance), going)
        rows = rows[going]
        if not len(rows):
            break
    return state[0]


def quasi_newton(objective: Objective, starts: np.ndarray, schedule: Schedule) -> np.ndarray:
    """Limited-memory BFGS inside a trust radius, at one evaluation a step."""
    return _follow_gradient(objective, starts, schedule, memory=_REMEMBERED_STEPS)


def steepest_descent(objective: Objective, starts: np.ndarray, schedule: Schedule) -> np.ndarray:
    """Steps straight downhill, which grow while they succeed and are halved when they fail."""
    return _follow_gradient(objective, starts, schedule, memory=0)


def powell(objective: Objective, starts: np.ndarray, schedule: Schedule) -> np.ndarray:
    """Conjugate directions (Powell, 1964), with a parabola through three points as the search along each line."""
    rows, size = np.arange(len(starts)), starts.shape[1]
    best, costs = starts.astype(float), objective(starts, rows)[0]
    directions = np.tile(np.eye(size), (len(starts), 1, 1))
    radius = np.full(len(starts), schedule.step)

    def search(direction: np.ndarray) -> np.ndarray:
        if schedule.check:
            schedule.check()
        stride = direction * radius[:, None]
        behind, ahead = (objective(best + sign * stride, rows)[0] for sign in (-1, 1))
        with np.errstate(all="ignore"):
            bend = behind + ahead - 2 * costs
            vertex = np.where(bend > 0, 0.5 * (behind - ahead) / bend, 2 * np.sign(behind - ahead))
        vertex = np.clip(np.nan_to_num(vertex), -_FURTHEST_VERTEX, _FURTHEST_VERTEX)
        tried = np.stack([costs, behind, ahead, objective(best + vertex[:, None] * stride, rows)[0]])
        best[:] += np.choose(tried.argmin(axis=0), [0, -1, 1, vertex])[:, None] * stride
        gain = np.nan_to_num(np.minimum(costs, _HUGE_COST) - np.minimum(tried.min(axis=0), _HUGE_COST))
        costs[:] = tried.min(axis=0)
        return gain

    for _ in range(max(2, schedule.iterations // _STEPS_PER_SWEEP)):
        before = best.copy()
        gains = np.stack([search(directions[:, i]) for i in range(size)], axis=1)
        moved = np.linalg.norm(best - before, axis=1)
        # The sweep's net move replaces the direction that gained most, which it is closest to.
        went = rows[moved > 0]
        directions[went, gains[went].argmax(axis=1)] = (best - before)[went] / moved[went, None]
        search(directions[rows, gains.argmax(axis=1)])
        radius = np.clip(moved / 2, radius / 4, schedule.step)
        if np.all(radius < schedule.tolerance):
            break
    return best


def annealing(objective: Objective, starts: np.ndarray, schedule: Schedule) -> np.ndarray:
    """Simulated annealing (Kirkpatrick and others, 1983): ever shorter random steps under the Metropolis rule."""
    rng, rows, size = np.random.default_rng(schedule.seed), np.arange(len(starts)), starts.shape[1]
    current, costs = starts.astype(float), objective(starts, rows)[0]
    best, best_costs = current.copy(), costs.copy()
    typical_rise = np.zeros(len(starts))
    for radius in np.geomspace(schedule.step, min(2 * schedule.tolerance, schedule.step), schedule.iterations * size):
        if schedule.check:
            schedule.check()
        trial = current + rng.normal(0, radius / np.sqrt(size), current.shape)
        trial_costs = objective(trial, rows)[0]
        rise = np.minimum(trial_costs, _HUGE_COST) - np.minimum(costs, _HUGE_COST)
        # The temperature follows the size of the cost's changes, so it suits every measure and falls with the steps.
        typical_rise += _ADAPTATION * (
            np.where(np.abs(rise) < _HUGE_COST / 2, np.abs(rise), typical_rise) - typical_rise
        )
        taken = rise < _TEMPERATURE * typical_rise * rng.exponential(size=len(rows))
        current[taken], costs[taken] = trial[taken], trial_costs[taken]
        better = costs < best_costs
        best[better], best_costs[better] = current[better], costs[better]
    return best


OPTIMIZERS = {"newton": quasi_newton, "descent": steepest_descent, "powell": powell, "annealing": annealing}
