"""Chooses the device for groups under ``--device auto``. It is pure, and the choice carries its reason."""

from __future__ import annotations

from dataclasses import replace

from ..plan import Plan

# Tasks take turns on a GPU, where a round of a small group costs about as much as this many values do on one core.
VALUES_FOR_A_CORE = 250_000


def faster_device(plan: Plan, groups: int, rows: int) -> Plan:
    """Moves a plan for GPUs to the CPUs, if the mean group is too small for a GPU to outrun the cores that share it."""
    cluster = plan.cluster
    cores = max(each.cores // (len(each.gpus) or cluster.visible_gpus) for each in cluster.executors)
    least = VALUES_FOR_A_CORE * max(cores, 1) // sum(feature.width for feature in plan.schema.features)
    sizes = f"the groups have {rows // groups:,} rows on average, and a GPU is faster from about {least:,} on"
    device, where = ("cuda", "GPU") if rows >= least * groups else ("cpu", "CPU")
    return replace(plan, layout=replace(plan.layout, device=device, reasons=(f"On the {where}: {sizes}.",)))
