"""The E-step, stage by stage: what each one's posterior is, and how it is computed."""

from __future__ import annotations

from ...derive.stage import Stage
from ..document import Block, Display, heading, names, say
from .notes import notes
from .stage import StagePrinter
from .theory import Theory


def stage_blocks(theory: Theory, stage: Stage) -> tuple[list[Block], list[Block]]:
    """A stage in full, and as it stands in the algorithm."""
    printer = StagePrinter(theory, stage)
    # "where …" continues the last formula, so it goes before any closing sentence.
    end = max((n + 1 for n, block in enumerate(printer.blocks) if isinstance(block, Display)), default=None)
    closing = printer.blocks[end:] if end else []
    return [*printer.blocks[:end], *notes(theory.writer), *closing], printer.summary


def e_step_section(theory: Theory) -> tuple[list[Block], list[Block]]:
    """The section, and its part of the algorithm."""
    stages = theory.writer.derivation.stages
    lead = say("Throughout this step the parameters are held at {}.", theory.old)
    if theory.writer.derivation.carried:
        lead = say("{} Each factor is found from the newest values of the others, which are kept between steps.", lead)
    elif len(stages) > 1:
        lead = say("{} The hidden variables are removed in turn, each given those that remain.", lead)
    blocks: list[Block] = [heading(1, "E-step"), lead]
    summary: list[Block] = []
    for stage in stages:
        if len(stages) > 1:
            latents = names(theory.hidden_name(var) for var in stage.latents)
            title = "The factor of {}" if stage.is_factor else "The posterior of {}"
            blocks.append(heading(2, title, latents) if stage.latents else heading(2, "The shares of a sum"))
        full, brief = stage_blocks(theory, stage)
        blocks += full
        summary += brief
    return blocks, summary
