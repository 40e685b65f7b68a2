"""What the benchmark trains, described once for Levin and for its peers."""

from dataclasses import dataclass, field

CLASSES, VOCABULARY = 10, 256
POOL = 32  # Different batches, held in memory and used in turn.
WARMUP = 5  # Untimed steps, as in Levin's step_ms.


@dataclass(frozen=True)
class Workload:
    model: str
    batch: int  # Samples per rank and step.
    steps: int  # Timed; enough for about a second.
    sizes: dict = field(default_factory=dict)  # The model's options.
    image: tuple = (1, 28, 28)


def gpt(batch, steps, layers=4, heads=4, width=256, context=128):
    return Workload("gpt", batch, steps, {"layers": layers, "heads": heads, "width": width, "context": context})


WORKLOADS = {
    "mlp": Workload("mlp", 64, 150, {"hidden": [512, 512]}),
    "cnn": Workload("cnn", 64, 15, {"channels": [32, 64], "hidden": 128}),
    "gpt": gpt(8, 4),
    # Shapes that nothing was tuned on.
    "odd mlp": Workload("mlp", 203, 30, {"hidden": [1001, 333, 77]}, (3, 19, 23)),
    "odd cnn": Workload("cnn", 21, 8, {"channels": [44, 100], "hidden": 200}, (3, 38, 34)),
    "odd gpt": gpt(2, 3, layers=2, heads=5, width=360, context=333),
    # About ten times the parameters.
    "large mlp": Workload("mlp", 64, 20, {"hidden": [2224, 2224]}),
    "large cnn": Workload("cnn", 64, 8, {"channels": [102, 204], "hidden": 402}),
    "large gpt": gpt(8, 1, layers=10, heads=8, width=512),
}
MAIN = ("mlp", "cnn", "gpt")


@dataclass(frozen=True)
class RealModel:
    title: str
    batch: int
    size: int  # An image's side, or a sample's tokens.
    published: str | None = None  # Its name on the hub; without one, it starts from scratch.
    lora_rank: int | None = None


SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_MODELS = {
    "resnet18": RealModel("ResNet-18, 16 x 128 x 128", 16, 128),
    "distilbert": RealModel("DistilBERT, 8 x 128", 8, 128, "distilbert/distilbert-base-uncased"),
    "smollm2": RealModel("SmolLM2-135M, 1 x 256", 1, 256, SMOLLM2),
    "lora": RealModel("SmolLM2-135M with LoRA, 1 x 256", 1, 256, SMOLLM2, lora_rank=8),
}
# So low that no model learns its batch by heart, which gives denormal gradients.
LEARNING_RATE = 1e-5
# SmolLM2 counts on from here for longer than any measurement.
PROMPT = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,"

# The batch size of each model of tests/reference/zoo.py.
ZOO_BATCHES = {
    **dict.fromkeys(["resnet18", "timm_resnet18", "mobilenet_v3_small", "efficientnet_b0", "timm_vit", "unet"], 8),
    **dict.fromkeys(["bert", "distilbert", "t5"], 4),
    **dict.fromkeys(["convnext_tiny", "gpt2", "llama", "qwen2", "llama_lora", "whisper"], 2),
    **dict.fromkeys(["transformer_encoder", "lstm"], 32),
    **dict.fromkeys(["vae", "two_tower", "clip", "lightning"], 256),
}
