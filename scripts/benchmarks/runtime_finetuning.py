"""Fine-tune the pretrained distilgpt2 under a memory limit, and compare its losses with eager's.

Both runs use AdamW, the model's dropout and the same seed. The text is this project's manual, so
only the model and its tokenizer are downloaded, from the Hugging Face Hub.

    python scripts/benchmarks/runtime_finetuning.py [--device cuda]
"""

import copy
import sys
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from runtime_models import argument_parser, mib

from regal_env import compile_torch

MODEL = "distilbert/distilgpt2"
MANUAL = Path(__file__).parents[2] / "docs"
TOLERANCE = 1e-4


def train(model: Any, batches: torch.Tensor) -> list[float]:
    """Take one optimizer step on each batch, and return the losses."""
    torch.manual_seed(0)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    losses = []
    for tokens in batches:
        loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def main() -> int:
    parser = argument_parser(__doc__, models=False)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--length", type=int, default=512, help="the tokens in each step")
    parser.add_argument("--memory-limit", default="70%")
    options = parser.parse_args()
    hf.logging.set_verbosity_error()
    text = "\n".join(page.read_text("utf-8") for page in sorted(MANUAL.glob("*.md")))
    tokens = hf.AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids
    batches = tokens[0, : options.steps * options.length].view(options.steps, 1, -1)
    batches = batches.to(options.device)
    model = hf.AutoModelForCausalLM.from_pretrained(MODEL).to(options.device).train()
    expected = train(copy.deepcopy(model), batches)

    first = batches[0]
    fitted = compile_torch(
        model,
        kwargs={"input_ids": first, "labels": first, "use_cache": False},
        backward=True,
        memory_limit=options.memory_limit,
        keep_outputs=False,
        agent=options.agent,
    )
    step, problem = fitted.measure(repeats=1), fitted.problem
    losses = train(fitted, batches)
    difference = max(abs(ours - eager) for ours, eager in zip(losses, expected, strict=True))
    repeats = problem.evaluate(fitted.plan).details["recomputed_ops"]
    print(step)
    print(f"The peak without recomputation is {mib(problem.baseline_peak)}; {repeats} ops repeat.")
    print("Losses:", *(f"{loss:.3f}" for loss in losses))
    print(f"The largest difference from eager's losses is {difference:g}.")
    return int(difference > TOLERANCE or step.measured_peak > problem.limits[0])


if __name__ == "__main__":
    sys.exit(main())
