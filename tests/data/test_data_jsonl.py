"""The jsonl plugin: its ids and masks, its counts and faults, and training on it."""

import json
import random
from pathlib import Path

import pytest
from support import chats, tensors
from support import tokenizer_files as files
from support.chats import turn
from support.tokenizer_files import Plugin

GPT = ["--model=gpt", "--model.layers=1", "--model.width=32", "--model.heads=2", "--model.context=400"]
ENDS = ["</s>", "<|im_end|>", "<|eot_id|>", "<|end|>"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# The text of a shorter chat ends otherwise than the longer one goes on.
PHI_STYLE = (
    "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% else %}{{ eos_token }}{% endif %}"
)
MISTRAL_STYLE = chats.MISTRAL_STYLE.replace("tools is defined", "tools")
DIALOGUE = [turn("user", "Who?"), turn("assistant", "Me, 你好."), turn("user", "Why?"), turn("assistant", "So.")]


def use(levin, template=CHATML, style="gpt2", **changes):
    """Writes the tokenizer ./ours. Without merges, each character's mask can be told from the text alone."""
    if style == "gpt2":
        changes.setdefault("model", files.models()["bytes"] | {"merges": []})
    special = [files.added(token) for token in ["<s>", "<|im_start|>", *ENDS]]
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    plugin = Plugin(files.write(levin.folder / "ours", style, config, added_tokens=special, **changes).parent)
    ends = [ids[-1] for ids in plugin.encode(ENDS)]
    (levin.folder / "ours/generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    return plugin


def save(levin, lines, name="a.jsonl"):
    (levin.folder / name).write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))


def read(levin, *options, tokenizer="ours"):
    """Returns the samples of a.jsonl, and the warnings."""
    done = levin.run("tokenize", *GPT, f"--tokenizer={tokenizer}", "--data=a.jsonl", "--output=out.jsonl", *options)
    return [json.loads(line) for line in (levin.folder / "out.jsonl").read_text().splitlines()], done.stderr


def refusal(levin, *options):
    return levin.refusal("tokenize", *GPT, "--tokenizer=ours", "--data=a.jsonl", "--output=out.jsonl", *options)


def trained_runs(sample):
    runs = [[]]
    for token, label in zip(sample["input_ids"], sample["labels"], strict=True):
        assert label in (token, -100)
        if label == -100:
            runs.append([])
        else:
            runs[-1].append(token)
    return [run for run in runs if run]


def test_a_text_is_framed_and_ends_with_one_end_token(levin):
    plugin = use(levin, style="llama3")
    save(levin, [{"text": files.SAMPLE[:200], "id": 1, "label": None}, {"text": "the end</s>"}])
    expected = plugin.encode([files.SAMPLE[:200] + "</s>", "the end</s>"], special=True)
    assert read(levin)[0] == [{"input_ids": ids, "labels": ids} for ids in expected]


def test_only_the_completion_is_trained_with_a_token_that_spans_its_start(levin):
    tokens = {token: i for i, token in enumerate(["a", "b", "c", "ab"])}
    plugin = use(levin, model={"type": "BPE", "vocab": tokens, "merges": [["a", "b"]]})
    [[end]] = plugin.encode(["</s>"])
    save(levin, [{"prompt": "cca", "completion": each} for each in ["c", "bc", ""]])
    assert read(levin)[0] == [
        {"input_ids": [2, 2, 0, 2, end], "labels": [-100, -100, -100, 2, end]},
        {"input_ids": [2, 2, 3, 2, end], "labels": [-100, -100, 3, 2, end]},
        {"input_ids": [2, 2, 0, end], "labels": [-100, -100, -100, end]},
    ]


THINKING = [turn("user", "a"), turn("assistant", "<think>\nhm\n</think>\n\nb")] * 2
CALL = '{"name": "weather", "arguments": ' + json.dumps(chats.ARGUMENTS, ensure_ascii=False) + "}"
CASES = {
    "chatml": (CHATML, {"messages": DIALOGUE}, ["Me, 你好.<|im_end|>", "So.<|im_end|>"]),
    "assistant-first": (CHATML, {"messages": DIALOGUE[1:]}, ["Me, 你好.<|im_end|>", "So.<|im_end|>"]),
    "user-last": (CHATML, {"messages": DIALOGUE[:3]}, ["Me, 你好.<|im_end|>"]),
    "echo": (CHATML, {"messages": [turn("user", "user"), turn("assistant", "user")]}, ["user<|im_end|>"]),
    "weight": (CHATML, {"messages": [turn("assistant", "no", weight=0), *DIALOGUE[2:]]}, ["So.<|im_end|>"]),
    "llama": (
        chats.LLAMA_STYLE, {"messages": [turn("system", "Hi"), turn("user", "a"), turn("assistant", " b ")]},
        ["b<|eot_id|>"],
    ),
    "qwen": (chats.QWEN_STYLE, {"messages": THINKING}, ["b<|im_end|>", "<think>hm</think>b<|im_end|>"]),
    "qwen-tools": (chats.QWEN_STYLE, chats.CHATS[3], [CALL + "<|im_end|>", "<think></think>No.<|im_end|>"]),
    "mistral": (MISTRAL_STYLE, {"messages": DIALOGUE}, [" Me, 你好.</s>", " So.</s>"]),
    "mistral-system": (MISTRAL_STYLE, {"messages": [turn("system", "Hi"), *DIALOGUE]}, ["Me, 你好.</s>", "So.</s>"]),
    "phi": (PHI_STYLE, {"messages": DIALOGUE}, ["Me, 你好.<|end|>", "So.<|end|>\n</s>"]),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_a_chat_trains_on_the_assistants_turns_up_to_their_end_tokens(levin, case):
    template, line, turns = CASES[case]
    plugin = use(levin, template)
    save(levin, [line])
    [sample], warnings = read(levin, "--data.max-length=1000")
    assert [sample["input_ids"]] == plugin.encode(plugin.format_chats([line]))
    assert trained_runs(sample) == plugin.encode(turns) and "warning" not in warnings


def test_a_line_reads_the_same_after_any_other(levin):
    use(levin)
    forms = [{"text": "a"}, {"prompt": "b", "completion": "c"}, {"messages": DIALOGUE}, {"messages": DIALOGUE[2:]}]
    alone = []
    for line in forms:
        save(levin, [line])
        alone += read(levin)[0]
    order = random.Random(0).choices(range(len(forms)), k=100)
    save(levin, [forms[i] for i in order])
    assert read(levin)[0] == [alone[i] for i in order]


def test_a_prompt_and_a_completion_may_be_messages(levin):
    plugin = use(levin, "{{ greeting }}" + CHATML)
    save(levin, [{"prompt": DIALOGUE[:3], "completion": DIALOGUE[3:], "chat_template_kwargs": {"greeting": "Hi"}}])
    [sample], _ = read(levin)
    assert [sample["input_ids"]] == plugin.encode(plugin.format_chats([{"messages": DIALOGUE, "greeting": "Hi"}]))
    assert trained_runs(sample) == plugin.encode(["So.<|im_end|>"])


def test_a_template_that_hides_its_turns_is_refused_and_one_without_an_end_token_brings_a_warning(levin):
    save(levin, [{"text": "plain"}, {"messages": DIALOGUE}])
    use(levin, "{{ messages|length }}{% for m in messages %}{{ m.content|upper }}{% endfor %}")
    assert "line 2: the chat template's text does not show where message 2" in refusal(levin)
    use(levin, CHATML.replace("<|im_end|>", "."))
    assert "1 of 2 samples is without an end token" in read(levin)[1]
    use(levin, None)
    assert "template" in refusal(levin)


def test_truncated_and_skipped_samples_are_counted_also_from_the_cache(levin):
    plugin = use(levin)
    lines = [{"text": "abc"}, {"prompt": "abcdefgh", "completion": "i"}, {"text": "abcdefghi"}, {"text": ""}]
    save(levin, lines * 4000)
    for _ in range(2):
        samples, warnings = read(levin, "--data.max-length=8")
        assert [each["input_ids"] for each in samples] == plugin.encode(["abc</s>", "abcdefgh"]) * 4000
        assert (
            "4000 of 16000 samples are truncated to 8 tokens (--data.max-length). The first is on line 3." in warnings
        )
        skipped = "4000 of 16000 samples are skipped, with nothing to train on"
        assert f"{skipped} in the first 8 tokens (--data.max-length). The first is on line 2." in warnings
        assert f"{skipped}. The first is on line 4." in warnings
    save(levin, [{"text": "x" * 500}])
    assert len(read(levin)[0][0]["input_ids"]) == 400
    save(levin, [{"messages": [turn("human", "a"), turn("gpt", "b")]}])
    assert "every sample is skipped" in refusal(levin)


def test_an_unusual_role_is_named_as_the_reason_for_not_training(levin):
    use(levin)
    mixed, shared = [turn("Assistant", "a"), *DIALOGUE], [turn("human", "a"), turn("gpt", "b")]
    save(levin, [{"messages": messages} for messages in (DIALOGUE, mixed, shared)])
    warnings = read(levin)[1]
    assert "2 of 3 samples are not trained on where a message's role is none of" in warnings
    assert "lower case. The first is on line 2." in warnings and "max-length" not in warnings


def test_a_message_that_the_template_cannot_show_is_refused(levin):
    use(levin, CHATML.replace("m.content", "m.content + ''"))
    calls = [{"type": "function", "function": {"name": "f", "arguments": "{}"}}]
    for answer, message in [
        (turn("assistant", "", tool_calls=calls), 'drops the "tool_calls" of message 2'),
        (turn("assistant", None, tool_calls=calls), '"content" of message 2 is null, not text'),
        (turn("assistant", [{"type": "text", "text": "b"}]), '"content" of message 2 is a list, not text'),
    ]:
        save(levin, [{"messages": [DIALOGUE[0], answer]}])
        assert message in refusal(levin)


def test_a_huge_number_in_an_ignored_key_changes_nothing(levin):
    use(levin)
    lines = [{"messages": [turn("assistant", "no", weight=0), *DIALOGUE]}, {"text": "a"}]
    save(levin, lines)
    expected = read(levin)[0]
    save(levin, [{"id": 10**24} | line for line in lines])
    assert read(levin)[0] == expected
    save(levin, [{"id": 10**24, "messages": DIALOGUE, "tools": [{"limit": 3}]}])
    assert "is beyond 64 bits. Put it in quotes" in refusal(levin)


def test_a_labelled_text_keeps_its_closing_token_and_names_are_sorted(levin):
    plugin = use(levin, style="bert")
    texts = ["the end", "the " * 20, "word"]
    short, long, word = plugin.encode(texts, special=True)
    for labels in (["no", "yes", "maybe"], [1, 2.0, False]):
        save(levin, [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)])
        assert read(levin, "--data.max-length=10")[0] == [
            {"input_ids": ids, "labels": label, "attention_mask": [1] * len(ids)}
            for ids, label in [(short, 1), (long[:9] + long[-1:], 2), (word, 0)]
        ]
    for label, message in [(None, 'line 2: "label" must be'), (-1, "from 0 to"), (0.5, "whole"), (0, "the label 0")]:
        save(levin, [{"text": "a", "label": "yes"}, {"text": "b", "label": label}])
        assert message in refusal(levin)


def test_files_as_people_save_them_read_the_same(levin):
    use(levin)
    save(levin, [{"text": "Köln\u2028\r\n"}, {"messages": DIALOGUE}])
    text, expected = (levin.folder / "a.jsonl").read_text(), read(levin)[0]
    forms = [text.replace("\n", each) for each in ["\r\n", "\r", "\n\n \t\n", " \n\ufeff"]] + [text.strip()]
    for data in [*(each.encode() for each in forms), text.encode("utf-8-sig"), text.encode("utf-16")]:
        (levin.folder / "a.jsonl").write_bytes(data)
        assert read(levin)[0] == expected


FAULTS = [
    (b'[{"text": "a"}]', "this is a JSON array"),
    (b'{\n  "text": "a"\n}', "an object spans lines"),
    (b'{"text": "a', "cut short"),
    (b"{'text': 'a'}", "not valid JSON at column 2"),
    (b'{"text": "a"}{"text": "b"}', "not valid JSON"),
    (b'{"text": "K\xf6ln"}', "Save the file as UTF-8"),
    (b'"a"', "must be a JSON object"),
    (b'{"text": 1}', '"text" must be a string'),
    (b'{"instruction": "a", "output": "b"}', 'This one has "instruction", "output"'),
    (b'{"text": "a", "label": 1}', "the first has none"),
    (b'{"messages": "a"}', "must be a list of messages"),
    (b'{"messages": [{"from": "human", "value": "a"}]}', 'message 1 needs a "role"'),
    (json.dumps({"messages": DIALOGUE * 300}).encode(), "1 to 1024 messages"),
    (b'{"text": "' + b"a" * (16 << 20) + b'"}', "over the limit of 16 MiB"),
]


def test_the_first_bad_line_is_named_with_its_cause(levin):
    use(levin)
    for line, message in FAULTS:
        (levin.folder / "a.jsonl").write_bytes(b'{"text": "good"}\r\n\r\n' + line + b"\n")
        assert "a.jsonl, line 3: " in (said := refusal(levin)) and message in said
    (levin.folder / "a.jsonl").write_bytes(b'{"text": "good"}\n' * 20_000 + b"bad\n" * 200_000)
    assert "line 20001: " in refusal(levin, "--threads=4")
    assert "needs a tokenizer" in levin.refusal("fit", *GPT, "--data=a.jsonl")
    assert "does not take" in levin.refusal("fit", "--model=mlp", "--tokenizer=ours", "--data=a.jsonl")


def test_training_learns_an_answer_and_its_end(levin):
    use(levin)
    save(levin, [{"messages": [turn("user", "Who?"), turn("assistant", "Levin.")]}])
    levin.run("fit", *GPT, "--tokenizer=ours", "--data=a.jsonl", "--optimizer.lr=0.01", "--max-steps=50")
    assert levin.json("predict", "--ckpt-path=last", "--chat", "--prompt=Who?", "--temperature=0")["text"] == "Levin."


def test_ranks_and_a_resume_give_one_result_and_an_edit_is_noticed(levin):
    use(levin)
    lines = [{"prompt": "q" * (1 + i % 5), "completion": "a" * i} for i in range(13)]
    save(levin, lines)
    fit = ["fit", *GPT, "--tokenizer=ours", "--data=a.jsonl", "--global-batch-size=6", "--optimizer=sgd"]
    spread = levin.json(*fit, "--max-steps=4", "--strategy=ddp", "--devices=3")
    levin.run(*fit, "--max-steps=2")
    resumed = levin.json("fit", "--ckpt-path=last", "--max-steps=4")
    tensors.assert_same(*(tensors.weights(levin.folder / each["checkpoint"]) for each in (spread, resumed)), 1e-6)
    save(levin, [{"prompt": "", "completion": "q"}, *lines[1:]])
    assert "data" in levin.run("fit", "--ckpt-path=last", "--max-steps=5", status=None).stderr
    assert "vocabulary of 10" in levin.refusal(*fit, "--model.vocab=10")


@pytest.mark.peers
def test_smollm2s_chats_have_the_ids_and_masks_of_transformers(levin):
    from huggingface_hub import snapshot_download
    from transformers import PreTrainedTokenizerFast

    folder = Path(snapshot_download(files.PUBLISHED["smollm2"], allow_patterns=["*.json"]))
    # AutoTokenizer would rebuild the pipeline as GPT-2's, without the file's step that splits digits.
    peer = PreTrainedTokenizerFast.from_pretrained(folder)
    draw, texts = random.Random(0), files.random_texts(2000)
    roles = [["system"] * draw.randrange(2) + ["user", "assistant"] * draw.randrange(1, 4) for _ in range(200)]
    lines = [{"messages": [turn(role, "." + draw.choice(texts)) for role in each]} for each in roles]
    save(levin, lines)
    samples, _ = read(levin, "--data.max-length=8192", tokenizer=folder)
    # The template has no generation tags, from which transformers makes its masks, so this one adds them.
    body = "message['content'] + '<|im_end|>'"
    assert peer.chat_template.count(body) == 1
    tagged = "'' }}{% if message.role == 'assistant' %}{% generation %}{{ B }}{% endgeneration %}"
    tagged = peer.chat_template.replace(body, (tagged + "{% else %}{{ B }}{% endif %}{{ ''").replace("B", body))
    for line, sample in zip(lines, samples, strict=True):
        assert sample["input_ids"] == peer.apply_chat_template(line["messages"], return_dict=True)["input_ids"]
        masked = peer.apply_chat_template(
            line["messages"], chat_template=tagged, return_dict=True, return_assistant_tokens_mask=True
        )
        assert [int(label != -100) for label in sample["labels"]] == masked["assistant_masks"]


@pytest.mark.peers
def test_a_classifier_learns_names_that_its_checkpoint_keeps(levin):
    import torch

    class Classifier(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(512, 2)

        def forward(self, input_ids, attention_mask, labels):
            logits = (self.table(input_ids) * attention_mask[..., None]).sum(1)
            return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}

    torch.manual_seed(0)
    example = (torch.ones(2, 3).long(), torch.ones(2, 3).long(), torch.ones(2).long())
    batch, length = torch.export.Dim("batch"), torch.export.Dim("length")
    shapes = [{0: batch, 1: length}, {0: batch, 1: length}, {0: batch}]
    torch.export.save(torch.export.export(Classifier(), example, dynamic_shapes=shapes), levin.folder / "m.pt2")
    use(levin)
    save(levin, [{"text": text * n, "label": name} for text, name in [("a", "yes"), ("b", "no")] for n in (1, 2, 5)])
    levin.run("fit", "--model=m.pt2", "--tokenizer=ours", "--data=a.jsonl", "--optimizer.lr=0.2", "--max-steps=60")
    save(levin, [{"text": "aaa", "label": "yes"}], "b.jsonl")
    assert levin.json("test", "--ckpt-path=last", "--data=b.jsonl")["metrics"]["test_loss"] < 0.01
    save(levin, [{"text": "bb"}, {"text": "a"}], "b.jsonl")
    levin.run("predict", "--ckpt-path=last", "--data=b.jsonl", "--output=out.csv")
    assert (levin.folder / "out.csv").read_text().split() == ["prediction", "no", "yes"]
