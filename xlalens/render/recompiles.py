"""Lays out recompiles."""

from xlalens.analysis.recompiles.result import Recompiles
from xlalens.analysis.recompiles.sites import Site
from xlalens.records.wording import duration, plural
from xlalens.render.document import Block, Item, Paragraph, closing

_MOST_SITES = 5
_PHASES = {"lasting": "", "settled": " It then settled.", "warm-up": " So few are an ordinary warm-up."}


def layout_recompiles(result: Recompiles) -> list[Block]:
    lasting = sum(site.phase == "lasting" for site in result.sites)
    ran = f" in {plural(result.executions, 'execution')}" if result.executions else ""
    verdict = (
        f"{plural(lasting, 'place')} keep{'s' * (lasting == 1)} recompiling" if lasting else "Nothing keeps recompiling"
    )
    blocks: list[Block] = [
        Paragraph(f"{verdict}: {plural(result.graphs, 'distinct graph')}{ran}.", "bad" if lasting else "good")
    ]
    shown = result.sites[: _MOST_SITES if lasting else 3]
    blocks += map(_site, shown)
    if hidden := len(result.sites) - len(shown):
        blocks.append(Paragraph(f"{plural(hidden, 'more place')} ran more than one graph. --format json lists all."))
    return blocks + closing([], result.problems)


def _site(site: Site) -> Item:
    title = f"{site.short_place} compiled {plural(site.graphs, 'graph')}"
    title += f" of {site.function}" if site.function and not site.where.startswith("jit(") else ""
    title += f" in {plural(site.executions, 'execution')}" if site.executions else ""
    title += (
        f", losing {'' if site.function else 'about '}{duration(site.cost)}"
        if site.cost and site.phase != "warm-up"
        else ""
    )
    title += f".{_PHASES[site.phase]}"
    paragraphs = (
        [site.message] if site.phase == "warm-up" and site.cause != "not-shown" else [site.message, site.advice]
    )
    if site.short_place != site.where:
        paragraphs.append(f"Called from {site.where}.")
    return Item(title, paragraphs, site.evidence[-1:], "bad" if site.phase == "lasting" else "strong", leads=True)
