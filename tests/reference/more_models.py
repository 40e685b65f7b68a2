"""Further architectures, beyond the zoo, in the zoo's form. They are too many for every run of CI."""

import torch
from zoo import CLASSES, DECODER, TEXT, VOCAB, Classifier, Loss, hf, labelled, text, timm_model, tokens

MODELS = {}
SPECIAL = dict(pad_token_id=0, bos_token_id=1, eos_token_id=2)
VISION = dict(hidden_size=32, num_hidden_layers=1, num_attention_heads=4, intermediate_size=48, image_size=32)
SEQ2SEQ = dict(
    SPECIAL, vocab_size=VOCAB, d_model=32, encoder_layers=1, decoder_layers=1, encoder_attention_heads=4,
    decoder_attention_heads=4, encoder_ffn_dim=48, decoder_ffn_dim=48, decoder_start_token_id=1, use_cache=False,
)  # fmt: skip


def without_layer_drop(model):
    """LayerDrop branches on torch.rand([]), even at rate 0, which no export can carry."""
    for child in model.modules():
        if hasattr(child, "layerdrop") or type(child).__name__ == "Wav2Vec2Encoder":
            child.register_forward_pre_hook(lambda self, _: setattr(self, "training", False))
    return Loss(model)


def add_transformers(task, kind, batch, **options):
    MODELS[f"{kind}_{task}"] = lambda n: (without_layer_drop(hf(task, kind, **options)), batch(n))


def classes(n):
    return text(n, torch.randint(CLASSES, (n,)))


def pixels(n):
    return dict(batch=dict(pixel_values=torch.randn(n, 3, 32, 32), labels=torch.randint(CLASSES, (n,))))


def spans(n):
    batch = text(n)["batch"]
    del batch["labels"]
    return dict(batch=dict(batch, start_positions=torch.randint(9, (n,)), end_positions=torch.randint(9, (n,))))


for _kind, _options in dict(
    mistral=dict(sliding_window=5), gemma2=dict(head_dim=8, sliding_window=5), gemma3_text=dict(head_dim=8),
    qwen3=dict(head_dim=8), phi={}, phi3={}, gpt_neox={}, olmo2={}, starcoder2={}, cohere={},
    opt=dict(ffn_dim=48, word_embed_proj_dim=32), gptj=dict(rotary_dim=4), bloom={}, falcon={},
).items():  # fmt: skip
    add_transformers("CausalLM", _kind, text, **DECODER, **SPECIAL, **_options)
add_transformers("CausalLM", "llama", text, **DECODER, attn_implementation="eager")
add_transformers("SequenceClassification", "llama", classes, **DECODER, **SPECIAL, num_labels=CLASSES)
add_transformers("MaskedLM", "roberta", text, **TEXT)
add_transformers("MaskedLM", "modernbert", text, **TEXT, **SPECIAL, cls_token_id=1, sep_token_id=2, local_attention=4)
add_transformers("QuestionAnswering", "electra", spans, **TEXT, embedding_size=16)
add_transformers("TokenClassification", "albert", text, **TEXT, embedding_size=16, num_labels=VOCAB)
add_transformers("SequenceClassification", "mpnet", classes, **TEXT, num_labels=CLASSES)
add_transformers("Seq2SeqLM", "bart", lambda n: text(n, tokens(n, 7)), **SEQ2SEQ)
for _kind in "vit", "beit", "dinov2", "clip":
    _size = dict(vision_config=dict(VISION, patch_size=8)) if _kind == "clip" else dict(VISION, patch_size=8)
    add_transformers("ImageClassification", _kind, pixels, **_size, num_labels=CLASSES)
add_transformers(
    "ImageClassification", "segformer", pixels, num_labels=CLASSES, depths=[1] * 4, hidden_sizes=[8, 8, 10, 16]
)
add_transformers(
    "AudioClassification", "wav2vec2",
    lambda n: dict(batch=dict(input_values=torch.randn(n, 400), labels=torch.randint(CLASSES, (n,)))),
    **TEXT, num_labels=CLASSES, conv_dim=(8, 8), conv_stride=(5, 2), conv_kernel=(10, 3), mask_time_prob=0.0,
    num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2,
)  # fmt: skip

for _name in "test_byobnet", "test_nfnet", "test_efficientnet_evos", "test_convnext2", "test_mambaout", "test_vit3":
    MODELS[_name] = timm_model(_name, **(dict(img_size=64) if "vit" in _name else {}))
MODELS["test_resnet"] = timm_model("test_resnet")
MODELS["timm_swin"] = timm_model(
    "swin_tiny_patch4_window7_224", img_size=64, window_size=4, embed_dim=12, depths=(2, 2), num_heads=(2, 2)
)
MODELS["timm_eva"] = timm_model("eva02_tiny_patch14_224", img_size=64, patch_size=16, embed_dim=48, depth=1)
MODELS["timm_xcit"] = timm_model("xcit_nano_12_p16_224", img_size=64, embed_dim=32, depth=1)
MODELS["timm_gmlp"] = timm_model("gmlp_ti16_224", img_size=64)


def add_torchvision(name, make):
    def build(n):
        import torchvision

        return Classifier(make(torchvision.models)), labelled(torch.randn(n, 3, 64, 64))

    MODELS[name] = build


add_torchvision("squeezenet", lambda models: models.squeezenet1_1(num_classes=CLASSES))
add_torchvision("shufflenet", lambda models: models.ShuffleNetV2([2, 1, 1], [8, 8, 16, 16, 32], CLASSES))
add_torchvision("densenet", lambda models: models.DenseNet(4, (2, 2), 8, num_classes=CLASSES))
add_torchvision("vit", lambda models: models.VisionTransformer(64, 16, 1, 2, 16, 24, num_classes=CLASSES))
for _name, _version in ("swin", ""), ("swin_v2", "V2"):
    add_torchvision(_name, lambda models, v=_version: models.SwinTransformer(
        [4, 4], 8, [2, 2], [2, 2], [4, 4], num_classes=CLASSES,
        block=getattr(models.swin_transformer, "SwinTransformerBlock" + v),
        downsample_layer=getattr(models.swin_transformer, "PatchMerging" + v),
    ))  # fmt: skip
