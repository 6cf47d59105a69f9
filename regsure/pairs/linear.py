"""The linear stage of a pair: search, choose strategies, run them, and check the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from regsure.engine.linear.search import CLEAR_MARGIN
from regsure.pairs.edge_maps import ForestLoader
from regsure.pairs.evidence import PoseEvidence, gather_evidence
from regsure.pairs.judging import Judgement, judge
from regsure.pairs.local_error.evidence import Witnesses
from regsure.pairs.prepare import Pair
from regsure.pairs.race import CONSENSUS, RaceOutcome, race, run_alone
from regsure.pairs.result import Solution
from regsure.pairs.search import LinearProblem, search_pair
from regsure.pairs.subject import without_apparatus
from regsure.progress import Progress, portion
from regsure.selection.features import DescribedImage, pair_features
from regsure.selection.selector import Selector, shipped_selector
from regsure.selection.strategies import Strategy
from regsure.transforms.transform import LinearTransform
from regsure.verdict import Reason


@dataclass(frozen=True)
class Revision:
    """A pose that takes the place of the race's, by what the user knows."""

    name: str
    transform: LinearTransform
    why: Reason
    rivals: Sequence[LinearTransform] = ()  # Other estimates of it, if the race's are of something else.
    note: str = ""  # For the table of candidates.


@dataclass(frozen=True)
class LinearStage:
    """Its transforms lead from the pair's fixed pyramid to its moving one."""

    pair: Pair
    problem: LinearProblem
    features: dict[str, float]
    outcome: RaceOutcome
    evidence: PoseEvidence  # On the race's pose.
    subject: Pair | None = None  # The pair without its table or other apparatus, where that was left out.
    revisions: tuple[Revision, ...] = ()  # The last one holds.
    passed_over: tuple[Solution, ...] = ()  # Further candidates, with the reason as their note.

    @property
    def transform(self) -> LinearTransform:
        return self.revisions[-1].transform if self.revisions else self.problem.transform(self.outcome.matrix)

    @property
    def choice(self) -> list[str]:
        return self.outcome.choice + [str(one.why) for one in self.revisions] + [one.note for one in self.passed_over]

    def revised(self, revision: Revision) -> "LinearStage":
        return replace(self, revisions=(*self.revisions, revision))

    def judged(self, selector: Selector) -> Judgement:
        calibration = selector.calibration or shipped_selector().calibration
        assert calibration is not None
        return judge(self.evidence, calibration, raced=len(self.outcome.runs) > 1)

    def witnesses(self) -> Witnesses:
        if self.revisions and self.revisions[-1].rivals:
            return Witnesses(self.revisions[-1].rivals)
        return Witnesses([self.problem.transform(matrix) for matrix in self.outcome.checks], pose=self.evidence)

    def solutions(self) -> list[Solution]:
        """The chosen one first."""
        raced = self.problem.transform(self.outcome.matrix)
        solutions = [Solution(CONSENSUS, raced, 0.0)] if self.outcome.name == CONSENSUS else []
        for run in self.outcome.runs:
            note = "" if run.finished else "Dropped early, as it strayed from the others."
            solutions.append(Solution(run.strategy.name, self.problem.transform(run.matrix), run.seconds, note))
        solutions.sort(key=lambda solution: solution.name != self.outcome.name)
        return [
            *(Solution(one.name, one.transform, 0.0, one.note) for one in self.revisions[::-1]),
            *solutions,
            *self.passed_over,
        ]


def features_of(pair: Pair, problem: LinearProblem) -> dict[str, float]:
    small_looks, large_looks = pair.appearances[::-1] if problem.swapped else pair.appearances
    small, large = DescribedImage(problem.small, small_looks), DescribedImage(problem.whole_large, large_looks)
    spacing = problem.plan.proposing[0].spacing
    return pair_features(small, large, pair.modalities, problem.model, problem.hypotheses, spacing)


def starting_model(pair: Pair) -> str:
    """Of a deformation. Sliding organs mislead an affine start, but sections and ultrasound may differ in scale."""
    return "affine" if pair.dimension == 2 or "US" in pair.modalities else "rigid"


def register_linearly(
    pair: Pair,
    model: str,
    selector: Selector,
    load_forests: ForestLoader,
    *,
    effort: str = "standard",
    strategy: Strategy | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> LinearStage:
    report = portion(progress)
    step = (0.0, "Searching for a match")  # The optimizers report whichever step is current, and so can be cancelled.
    problem = search_pair(pair, model, load_forests, seed, lambda: report(*step))
    if subject := without_apparatus(pair, problem):
        alone = search_pair(subject, model, load_forests, seed, problem.check)
        # Without what was left out, the subject must still tell one pose from the others.
        holds = alone.hypotheses.margin >= min(CLEAR_MARGIN, problem.hypotheses.margin)
        problem, subject = (alone, subject) if holds else (problem, None)
    features = features_of(pair, problem)
    fitness = selector.fitness(features)
    step = (0.35, "Refining")
    if strategy:
        outcome = run_alone(problem, strategy, fitness, f"{strategy.name} was asked for.")
    elif effort == "fast":
        first = next(iter(fitness))
        outcome = run_alone(problem, Strategy.named(first), fitness, f"The selector expected {first} to suit it best.")
    else:
        outcome = race(problem, fitness, effort)
    if subject:
        outcome.choice.insert(0, "Something around the subject, such as a table, moved differently and was left out.")
    step = (0.8, "Checking the result")
    evidence = gather_evidence(problem, outcome.matrix, outcome.checks)
    return LinearStage(pair, problem, features, outcome, evidence, subject)
