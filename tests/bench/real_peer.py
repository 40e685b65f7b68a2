"""PyTorch's side of real_models.py. It takes one command line after another from standard input, and
answers each with a line of JSON. A model is built and compiled once, and kept until another is asked for."""

import argparse
import functools
import json
import os
import re
import shlex
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.utils import _pytree as pytree
from workloads import CLASSES, LEARNING_RATE, PROMPT, REAL_MODELS, ZOO_BATCHES

sys.path.append(str(Path(__file__).resolve().parents[1] / "reference"))
import recording  # noqa: E402
import zoo  # noqa: E402

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
SAVED_BATCHES = 8
TINY_CONFIGS = {
    "distilbert": dict(n_layers=1, dim=24, hidden_dim=32),
    "llama": dict(num_hidden_layers=1, hidden_size=36, head_dim=4, intermediate_size=32),
}


@functools.cache
def folder_of(published, tiny):
    """The hub's files or, to test the benchmark, a narrow model of one layer with their tokenizer."""
    import huggingface_hub
    import transformers

    folder = huggingface_hub.snapshot_download(published, allow_patterns=["*.json", "model.safetensors"])
    if not tiny:
        return folder
    small = Path(published.replace("/", "-")).absolute()
    if not small.exists():
        config = transformers.AutoConfig.from_pretrained(folder)
        config.update(TINY_CONFIGS[config.model_type])
        getattr(transformers, config.architectures[0])(config).save_pretrained(small)
        transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(small)
    return str(small)


def language_model(folder, **options):
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options)


def build_real(name, samples, tiny):
    sizes = REAL_MODELS[name]
    size, labels = sizes.size // (4 if tiny else 1), torch.arange(samples) % CLASSES
    if name == "resnet18":
        import torchvision

        model = zoo.Classifier(torchvision.models.resnet18(num_classes=CLASSES))
        return model, dict(x=torch.randn(samples, 3, size, size), y=labels)
    folder, ids = folder_of(sizes.published, tiny), torch.randint(1000, 30000, (samples, size))
    if name == "distilbert":
        import transformers

        model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=CLASSES)
        return zoo.Loss(model), dict(batch=dict(input_ids=ids, attention_mask=torch.ones_like(ids), labels=labels))
    model = language_model(folder, use_cache=False)
    if rank := sizes.lora_rank:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"))
    return zoo.Loss(model), dict(batch=dict(input_ids=ids, labels=ids.clone()))


def first_samples(samples, count):
    return pytree.tree_map(lambda x: x[:count].clone(), samples)


def build(name, tiny, batches):
    """The module, and samples for that many batches. A model of the zoo is named zoo/NAME."""
    torch.manual_seed(0)
    if name in REAL_MODELS:
        return build_real(name, batches * REAL_MODELS[name].batch, tiny)
    name = name.removeprefix("zoo/")
    return zoo.build(name, batches * ZOO_BATCHES[name], zoo.tiny if tiny else zoo.realistic)


def save(options):
    """Writes what Levin needs: data.npz and, if asked, model.pt2."""
    module, samples = build(options.model, options.tiny, SAVED_BATCHES)
    np.savez("data.npz", **{name: values.numpy() for name, values in recording.fields(samples).items()})
    if options.export:
        recording.export(module, first_samples(samples, 2), "model.pt2")
    published = options.model in REAL_MODELS and REAL_MODELS[options.model].published
    return {"folder": published and folder_of(published, options.tiny)}


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


class Stepper(torch.nn.Module):
    """One module for both engines, so that they share their weights, their optimizer and DDP's buckets."""

    def __init__(self, module):
        super().__init__()
        self.module = module.train().to(memory_format=torch.channels_last)

    @functools.cached_property
    def compiled(self):
        return torch.compile(self.module.forward, dynamic=False)

    def forward(self, batch, engine):
        outputs = (self.compiled if engine == "compiled" else self.module)(**batch)
        return outputs["loss"] if isinstance(outputs, dict) else outputs


@functools.lru_cache(maxsize=1)
def trainable(name, tiny):
    module, batch = build(name, tiny, 1)
    model = Stepper(module)
    if RANKS > 1:
        if not torch.distributed.is_initialized():
            torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    weights = [each for each in model.parameters() if each.requires_grad]
    return model, torch.optim.AdamW(weights, LEARNING_RATE, fused=True), pytree.tree_map(channels_last, batch)


def train(options):
    model, optimizer, batch = trainable(options.model, options.tiny)
    if options.engine == "compiled":
        # With one core a rank there is nothing to overlap, so DDP need not split the graph, and both
        # layouts share the compiled code.
        torch._dynamo.config.optimize_ddp = False
    for step in range(options.warmup + options.steps):
        if step == options.warmup:
            begin = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bool(options.bf16)):
            loss = model(batch, options.engine)
        loss.backward()
        optimizer.step()
    return {"step_ms": (time.perf_counter() - begin) / options.steps * 1e3}


def first_step(options):
    """What a script does from its start, given a folder and a file of texts."""
    import transformers

    model = language_model(options.model, use_cache=False).train()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    text = json.loads(Path("texts.jsonl").read_text().splitlines()[0])["text"]
    ids = tokenizer(text, truncation=True, max_length=options.tokens, return_tensors="pt").input_ids
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    model(input_ids=ids, labels=ids).loss.backward()
    optimizer.step()
    return {"time": time.time()}


@functools.cache
def generator(folder, engine):
    import transformers

    model = language_model(folder).eval()
    if engine == "compiled":
        model.generation_config.cache_implementation = "static"
        eager, compiled = model.forward, torch.compile(model.forward, dynamic=False)

        @functools.wraps(eager)
        def forward(input_ids, **more):  # The prompt is not timed, so it is not compiled.
            return (compiled if input_ids.shape[1] == 1 else eager)(input_ids=input_ids, **more)

        model.forward = forward
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def generate(options):
    model, tokenizer = generator(options.model, options.engine)
    marks = []

    def mark(ids, _):
        marks.append(time.perf_counter())
        return torch.zeros(len(ids), dtype=torch.bool)

    prompt = tokenizer(PROMPT, return_tensors="pt")
    ids = model.generate(**prompt, do_sample=False, max_new_tokens=options.tokens, stopping_criteria=[mark])
    assert len(marks) == options.tokens, "the text ended early"
    return {"token_ms": (marks[-1] - marks[0]) / (options.tokens - 1) * 1e3, "text": tokenizer.decode(ids[0])}


def main():
    tasks = {task.__name__: task for task in (train, save, first_step, generate)}
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("--engine", choices=["eager", "compiled"])
    parser.add_argument("--task", choices=tasks, default="train")
    for name in "warmup", "steps", "tokens":
        parser.add_argument(f"--{name}", type=int, default=0)
    for name in "tiny", "bf16", "export":
        parser.add_argument(f"--{name}", type=int, choices=[0, 1], default=0)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for line in sys.stdin:
        options = parser.parse_args(shlex.split(line))
        report = tasks[options.task](options)
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
        if RANK == 0:
            print(json.dumps({"ranks": RANKS, "peak_rss_mib": [peak], **report}), flush=True)


if __name__ == "__main__":
    main()
