"""The benchmark's models in plain PyTorch, and the time of their training step at PyTorch's best.

That is bf16 autocast, TF32, fused AdamW, PyTorch's own choice of attention, a vocabulary padded to a multiple of 64,
channels-last images, cuDNN's algorithms chosen by timing, and batches that are already on the GPU.
"""

import time

import torch
from models import GPT, loss
from torch import nn
from torch.nn import functional as F


class LlamaBlock(nn.Module):
    def __init__(self, width, heads, kv_heads, mlp_width):
        super().__init__()
        self.heads, self.head_size = (heads, kv_heads, kv_heads), width // heads
        self.norms = nn.ModuleList(nn.RMSNorm(width, 1e-5) for _ in range(2))
        self.qkv = nn.Linear(width, sum(self.heads) * self.head_size, bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.gate_and_up = nn.Linear(width, 2 * mlp_width, bias=False)
        self.down = nn.Linear(mlp_width, width, bias=False)

    def forward(self, x, cos, sin):
        def rotated(heads):
            first, second = heads.chunk(2, -1)
            return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).type_as(heads)

        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (-1, self.head_size)).transpose(1, 2).split(self.heads, 1)
        mixed = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        gate, up = self.gate_and_up(self.norms[1](x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


class Llama(nn.Module):
    def __init__(self, vocab, context, width, heads, kv_heads, mlp_width, layers):
        super().__init__()
        self.table = nn.Embedding(vocab, width)
        nn.init.normal_(self.table.weight, std=0.02)
        self.blocks = nn.ModuleList(LlamaBlock(width, heads, kv_heads, mlp_width) for _ in range(layers))
        self.norm = nn.RMSNorm(width, 1e-5)
        angles = torch.arange(context)[:, None] * 1e4 ** -(torch.arange(0, width // heads, 2) / (width // heads))
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, tokens):
        x = self.table(tokens)
        for block in self.blocks:
            x = block(x, self.cos, self.sin)
        return F.linear(self.norm(x), self.table.weight)


def convolution(inputs, outputs, size, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.main = nn.Sequential(
            *convolution(inputs, width, 1), nn.ReLU(inplace=True),
            *convolution(width, width, 3, stride), nn.ReLU(inplace=True),
            *convolution(width, 4 * width, 1),
        )  # fmt: skip
        self.shortcut = nn.Sequential(*convolution(inputs, 4 * width, 1, stride) * (stride > 1 or inputs != 4 * width))

    def forward(self, x):
        return F.relu(self.main(x) + self.shortcut(x), inplace=True)


def resnet(classes, blocks, channels):
    inputs = channels[0]
    layers = [*convolution(3, inputs, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for stage, (count, width) in enumerate(zip(blocks, channels, strict=True)):
        for index in range(count):
            layers.append(Bottleneck(inputs, width, 2 if stage > 0 and index == 0 else 1))
            inputs = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


def build(work, padded=True):
    if work.model == "resnet":
        return resnet(work.classes, **work.sizes)
    vocab = -(-work.classes // 64) * 64 if padded else work.classes
    return {"gpt": GPT, "llama": Llama}[work.model](vocab, **work.sizes)


def random_batch(work, device):
    if work.model == "resnet":
        images = torch.rand(work.batch, 3, work.side, work.side, device=device)
        labels = torch.randint(work.classes, (work.batch,), device=device)
        return images.contiguous(memory_format=torch.channels_last), labels
    return torch.randint(work.classes, (2, work.batch, work.sizes["context"]), device=device).unbind()


def time_step(work, mode, device):
    """`mode` is "eager" or one of torch.compile's. Without a GPU, compiling stops short of generating code."""
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    wait = getattr(torch, device).synchronize
    model = build(work).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    batches = [random_batch(work, device) for _ in range(4)]
    compiler = {"mode": mode} if device == "cuda" else {"backend": "aot_eager"}
    batch_loss = loss if mode == "eager" else torch.compile(loss, **compiler)

    def run(steps):
        for step in range(steps):
            torch.compiler.cudagraph_mark_step_begin()
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16):
                value = batch_loss(model, *batches[step % len(batches)])
            value.backward()
            optimizer.step()
        wait()
        return value.item()

    run(work.WARMUP)
    start = time.perf_counter()
    last_loss = run(work.steps)
    step_ms = 1e3 * (time.perf_counter() - start) / work.steps
    name = torch.cuda.get_device_name() if device == "cuda" else "no GPU"
    return {"step_ms": step_ms, "loss": last_loss, "on": f"PyTorch {torch.__version__}, {name}"}
