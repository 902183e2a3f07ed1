"""Drawing every input's pool, in waves that fit in memory, by the fastest route that the model allows."""

import numpy as np
import torch

from mbr.generation.attention import Unsupported
from mbr.generation.job import Draft, Plan
from mbr.generation.limits import Limits, out_of_memory
from mbr.generation.rows import Rows, TreeRows
from mbr.generation.rules import Rules
from mbr.generation.sampler import Sampler
from mbr.generation.stock import sample_with_stock
from mbr.generation.tree import Spares
from mbr.onednn import accelerate
from mbr.shadow import InPlace, can_shadow, shadow


def shares_rows(rules: Rules) -> bool:
    return rules.shareable and Rows.suits(rules.job)


@torch.inference_mode()
def draw_pools(
    rules: Rules, plan: Plan, max_rows: int | None, spares: Spares, only: list[int] | None = None
) -> list[list[Draft]]:
    """For each input, the beam search's output if any, then each path's. `only` needs shared rows."""
    job = rules.job
    limits, wanted = Limits(rules, max_rows, plan.beams), np.array(only or range(len(job.prompts)))
    if not shares_rows(rules):
        return sample_with_stock(rules, plan, limits)

    model, shadowed = job.model, can_shadow(job.model)
    if shadowed:
        model = shadow(model)
        accelerate(model, head=model.get_output_embeddings())
        if hasattr(model, "final_logits_bias"):  # the BART family's
            vars(model)["final_logits_bias"] = InPlace(model.final_logits_bias)
    tree = shadowed and TreeRows.suits(job)

    pools: dict[int, list[Draft]] = {index: [] for index in wanted}
    waiting = wanted[np.argsort(-job.lengths[wanted], kind="stable")]
    width, done = len(plan.kinds) + plan.beams, 0  # `done` counts the paths of the first input waiting
    while len(waiting):
        room = limits.paths(waiting[0], width, tree)
        inputs = waiting[: 1 if done else _even_share(len(waiting), min(room // width, limits.rows))]
        part = plan.part(done, done + _even_share(len(plan.kinds) - done, room - (0 if done else plan.beams)))
        try:
            drafts = Sampler(rules, part, inputs).run(
                TreeRows(job, shadow(model), inputs, limits.rows, spares) if tree else Rows(job, model, inputs)
            )
        except Unsupported:
            tree = False
            continue
        except RuntimeError as error:
            if out_of_memory(error) and limits.shrink(len(inputs) * (len(part.kinds) + part.beams)):
                continue
            raise
        for index, more in zip(inputs, drafts):
            pools[index] += more
        done = (done + len(part.kinds)) % len(plan.kinds)
        waiting = waiting if done else waiting[len(inputs) :]
    return list(pools.values())


def _even_share(total: int, most: int) -> int:
    """The size of equal parts of `total` that are at most `most`, and at least 1."""
    parts = -(-total // max(most, 1))
    return -(-total // parts)
