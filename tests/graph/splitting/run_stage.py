"""Run one rank of a pipeline, for test_real_pipeline.py: `run_stage FOLDER MODEL RANK HOW`."""

import json
import sys
from datetime import timedelta
from operator import attrgetter
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.pipelining import Schedule1F1B, pipeline

from regal_env import PipelineSplit
from tests.graph.splitting.models import MICROBATCHES, example, loss_of, whole_batch


def main(folder, name, rank, how):
    torch.set_num_threads(1)
    split = PipelineSplit(**json.loads((folder / "split.json").read_text()))
    ranks = len(split.devices)
    store = dist.FileStore(str(folder / "store"), ranks)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=ranks, timeout=timedelta(seconds=240)
    )
    model, microbatch = example(name)
    pipe = pipeline(model, microbatch, **{how: getattr(split, how)})
    assert pipe.num_stages == ranks
    stage = pipe.build_stage(rank, torch.device("cpu"))
    schedule = Schedule1F1B(stage, MICROBATCHES, loss_fn=loss_of)
    inputs, target = whole_batch(name)
    losses = []
    schedule.step(*inputs * (rank == 0), target=target, losses=losses)
    for copies in split.shared_weights.values():  # This is the example in the manual.
        group = dist.new_group(sorted({at for at, _ in copies}))
        own = {attrgetter(key)(stage.submod) for at, key in copies if at == rank}
        if own := [weight for weight in own if weight.requires_grad]:
            total = sum(weight.grad for weight in own)
            dist.all_reduce(total, group=group)
            for weight in own:
                weight.grad.copy_(total)
    # A stage also has the names of a tied weight that it doesn't use.
    parameters = stage.submod.named_parameters()
    gradients = {key: each.grad for key, each in parameters if each.grad is not None}
    torch.save({"losses": losses, "gradients": gradients}, folder / f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4])
