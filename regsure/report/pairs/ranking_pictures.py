"""The plots of a ranking, ready for a page. Importing this loads matplotlib."""

from regsure.pairs.result import Ranking
from regsure.report.page import figure_uri
from regsure.report.pairs.ranking_plots import ranking_figures


def plot_uris(ranking: Ranking) -> dict[str, str]:
    return {caption: figure_uri(figure) for caption, figure in ranking_figures(ranking).items()}
