"""The plugin for tokenizer.json, called directly, against the `tokenizers` library and a plain BPE."""

import itertools
import json
import random

import pytest
from support import chats
from support import tokenizer_files as files
from support.command import PLUGINS
from support.parity import FIXTURES
from support.tokenizer_files import SAMPLE, STYLES, Plugin, Reference, Refusal, added, part, write


@pytest.mark.parametrize("style", STYLES)
def test_ids_and_text_are_those_that_tokenizers_recorded(tmp_path, style):
    recorded = json.loads((FIXTURES / "tokenizers.json").read_text())
    assert files.digest(files.behaviour(Plugin(write(tmp_path, style)), files.RECORDED_TEXTS)) == recorded[style]


@pytest.mark.peers
@pytest.mark.parametrize("style", STYLES)
def test_ids_and_text_are_those_of_tokenizers(tmp_path, style):
    path = write(tmp_path, style)
    for ours, theirs in zip(files.behaviour(Plugin(path), 1500), files.behaviour(Reference(path), 1500), strict=True):
        assert ours == theirs


@pytest.mark.parametrize(
    "characters", [pytest.param(15_000, marks=pytest.mark.peers), pytest.param(400_000, marks=pytest.mark.release)]
)
@pytest.mark.parametrize("name", [*files.PUBLISHED, "llama2", "mistral", "llama3", "qwen"])
def test_real_text_gets_the_ids_of_tokenizers(tmp_path, require, name, characters):
    texts = files.real_texts(characters)
    require(len(texts) > 10, "/usr/share/locale lacks the translations")
    path = files.published(name, tmp_path, texts.values())
    ours, theirs = Plugin(path), Reference(path)
    expected = theirs.encode(texts.values(), special=True)
    for language, ids, wanted in zip(texts, ours.encode(texts.values(), special=True), expected, strict=True):
        wrong = next((i for i, pair in enumerate(itertools.zip_longest(ids, wanted)) if pair[0] != pair[1]), None)
        assert wrong is None, (language, theirs.decode([wanted[max(0, wrong - 3) : wrong + 3]]))
    assert files.digest(ours.decode(expected)) == files.digest(theirs.decode(expected))


def bpe_model(alphabet, merges):
    tokens = dict.fromkeys([*alphabet, *("".join(pair) for pair in merges)])
    return {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": merges}


def plain_bpe(word, model):
    ranks = {tuple(pair): rank for rank, pair in enumerate(model["merges"])}
    symbols = list(word)
    order = [ranks.get(pair, len(ranks)) for pair in itertools.pairwise([*symbols, ""])]
    while min(order) < len(ranks):
        at = order.index(min(order))
        symbols[at : at + 2] = [symbols[at] + symbols[at + 1]]
        del order[at]
        for each in range(max(at - 1, 0), at + 1):
            order[each] = ranks.get(tuple(symbols[each : each + 2]), len(ranks))
    return [model["vocab"][symbol] for symbol in symbols]


def encode_whole(folder, model, word):
    return Plugin(write(folder, "gpt2", model=model, pre_tokenizer=None, added_tokens=[])).encode([word])[0]


@pytest.mark.parametrize("seed", range(4))
def test_a_word_of_several_windows_is_merged_as_a_whole(tmp_path, seed):
    draw, tokens, merges = random.Random(seed), ["a", "b"], []
    while len(merges) < 30:
        if (pair := draw.choices(tokens, k=2)) not in merges:
            merges.append(pair)
            tokens.append("".join(pair))
    if seed % 2:
        draw.shuffle(merges)
    model, word = bpe_model("ab", merges), "".join(draw.choices(tokens, k=3000))[:3000]
    assert encode_whole(tmp_path, model, word) == plain_bpe(word, model)


@pytest.mark.parametrize("length", [2500, 2501])
def test_the_last_character_of_a_word_can_decide_its_first_token(tmp_path, length):
    word = "".join(chr(0x4E00 + i) for i in range(length))
    model = bpe_model(word, [list(pair) for pair in itertools.pairwise(word)][::-1])
    pairs = [word[:1]] * (length % 2) + [word[at : at + 2] for at in range(length % 2, length, 2)]
    assert encode_whole(tmp_path, model, word) == [model["vocab"][token] for token in pairs]


def test_a_token_may_be_longer_than_a_window(tmp_path):
    model = bpe_model("a", [["a" * 2**i] * 2 for i in range(11)])
    assert encode_whole(tmp_path, model, "a" * 5121) == [11, 11, 10, 0]


def test_a_file_as_it_may_be_saved_is_the_same_tokenizer(tmp_path):
    plugin = Plugin(write(tmp_path, "llama2"))
    ids, info = plugin.encode([SAMPLE]), plugin.open()
    document = files.document("llama2")
    assert "\0" in document["model"]["vocab"]
    older = {"merges": [" ".join(pair) for pair in document["model"]["merges"]], "type": None}
    text = json.dumps(document | {"model": document["model"] | older}, indent=2, sort_keys=True, ensure_ascii=False)
    plugin.path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert (plugin.encode([SAMPLE]), plugin.open()) == (ids, info)


def test_whatever_changes_ids_changes_the_checksum(tmp_path):
    model = files.models()["bytes"]
    changes = [
        {}, {"model": model | {"merges": model["merges"][::-1]}}, {"settings": {"ignore_merges": True}},
        {"normalizer": part("NFC")}, {"pre_tokenizer": files.byte_level(prefix=True)}, {"added_tokens": [added("<s>")]},
        {"added_tokens": [added("<s>", lstrip=True)]}, {"post_processor": files.template("<s>", "A")},
        {"post_processor": files.template("A", "<s>")}, {"config": {"eos_token": "</s>"}},
        {"config": {"chat_template": "a"}}, {"config": {"chat_template": "b"}},
        {"config": {"chat_template": "b", "bos_token": "<s>"}},
    ]  # fmt: skip
    sums = {Plugin(write(tmp_path / str(i), "gpt2", **change)).open()["checksum"] for i, change in enumerate(changes)}
    assert len(sums) == len(changes)


def test_the_files_beside_it_name_the_special_tokens(tmp_path):
    size = len(files.models()["bytes"]["vocab"])
    config = {"eos_token": {"content": "</s>"}, "added_tokens_decoder": {str(size + 3): added("<pad>")}}
    path = write(tmp_path, "roberta", config)
    (tmp_path / "special_tokens_map.json").write_text('{"pad_token": "<pad>", "eos_token": "<s>"}')
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [size + 2, size + 1]}))
    expected = {"vocabulary": size + 4, "suffix_length": 1, "padding_id": size + 3, "end_ids": [size + 1, size + 2]}
    for given in (path, tmp_path):
        assert Plugin(given).open().items() >= expected.items()
    assert Plugin(path).encode(["<pad>"]) == [[size + 3]]
    assert Plugin(path.rename(tmp_path / "other.json")).open()["end_ids"] == []


def test_a_chat_is_formatted_by_the_template_with_the_special_tokens(tmp_path):
    named = [{"name": "tool_use", "template": "no"}, {"name": "default", "template": "{{ bos_token }}{{ tools }}"}]
    plugin = Plugin(write(tmp_path, "gpt2", {"bos_token": {"content": "<s>"}, "chat_template": named}))
    assert plugin.format_chats([{"messages": []}, {"messages": [], "tools": [1]}]) == ["<s>None", "<s>[1]"]
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}\n", encoding="utf-8-sig")
    assert plugin.format_chats(chats.CHATS[:1]) == ["Hello"]
    (tmp_path / "chat_template.jinja").write_text("{% include 'a' %}")
    assert plugin.encode(["a"])
    with pytest.raises(Refusal, match="include"):
        plugin.format_chats(chats.CHATS)


@pytest.mark.peers
@pytest.mark.parametrize("style", ["smollm2", *chats.STYLES])
def test_a_chat_gets_the_ids_of_apply_chat_template(tmp_path, style):
    from huggingface_hub import snapshot_download
    from transformers import AutoTokenizer

    if style == "smollm2":
        folder = snapshot_download(files.PUBLISHED[style], allow_patterns=["token*", "config.json"])
    else:
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
        like = {"llama": "llama3"}.get(style, style)
        folder = write(tmp_path, like, config | {"chat_template": chats.STYLES[style]}).parent
    ours, theirs = Plugin(folder), AutoTokenizer.from_pretrained(folder)
    given = [{"tools": [chats.TOOL]} | chat for chat in chats.CHATS]
    arguments = [{"conversation" if key == "messages" else key: value for key, value in chat.items()} for chat in given]
    assert ours.encode(ours.format_chats(given)) == [
        theirs.apply_chat_template(**each)["input_ids"] for each in arguments
    ]


def vocabulary(**tokens):
    return {"model": {"type": "BPE", "vocab": tokens, "merges": []}}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"model": part("Unigram", vocab=[["a", 0]])}, "the model 'Unigram' is not implemented"),
        ({"model": {"vocab": [["a", 0]]}}, "the model 'Unigram' is not implemented"),
        ({"normalizer": files.normalizers(part("Precompiled"))}, "the normalizer 'Precompiled' is not implemented"),
        ({"pre_tokenizer": part("UnicodeScripts")}, "the pre-tokenizer 'UnicodeScripts' is not implemented"),
        ({"post_processor": part("Other")}, "the post-processor 'Other' is not implemented"),
        ({"decoder": part("CTC")}, "the decoder 'CTC' is not implemented"),
        ({"decoder": files.STRIP}, "'Strip' is implemented only"),
        ({"settings": {"dropout": 0.1}}, 'BPE with "dropout" is not implemented'),
        ({"settings": {"end_of_word_suffix": "</w>"}}, '"end_of_word_suffix" is not implemented'),
        ({"settings": {"merges": [["a", "no such"]]}}, "merge 1 does not join"),
        (vocabulary(a=0, b=0), "two tokens have the id 0"),
        (vocabulary(a=2**22), "not a whole number below 4194304"),
        (vocabulary(**{"a" * 4097: 0}), "the limit is 4096"),
        (vocabulary(a=0) | {"post_processor": files.template("A", "</s>"), "added_tokens": []}, "an id that no token"),
        ({"added_tokens": [added(f"{i:4000}") for i in range(300)]}, "1048576 in all"),
        ({"pre_tokenizer": files.split(r"\h+")}, r"the syntax at '\h+'"),
        ({"pre_tokenizer": files.split("[^a[b]]")}, "the syntax at '[b]]'"),
        ({"pre_tokenizer": files.split(r"\d{1,3}+")}, "the syntax at '3}+'"),
        ({"pre_tokenizer": files.split("a*")}, "can match the empty text"),
        ({"pre_tokenizer": files.split("(a")}, "a regular expression is malformed"),
        ({"normalizer": files.normalizers(*[part("NFC")] * 48)}, "more than 48 steps"),
    ],
)
def test_what_is_not_implemented_or_past_a_limit_is_refused_by_name(tmp_path, changes, reason):
    with pytest.raises(Refusal) as refusal:
        Plugin(write(tmp_path, "gpt2", **changes)).open()
    assert reason in str(refusal.value) and "tokenizer.json" in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "reason"),
    [("{", "is not JSON: line 1"), ("[]", "not hold a JSON object"), ('{"a": 0}', "is no tokenizer.json"),
     ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull")],
)  # fmt: skip
def test_another_file_is_refused(tmp_path, text, reason):
    (tmp_path / "tokenizer.json").write_text(text)
    with pytest.raises(Refusal, match=reason):
        Plugin(tmp_path).open()


@pytest.mark.parametrize(
    ("changes", "text", "reason"),
    [
        ({}, "ab\udcff", "not UTF-8, at its byte 3"),
        ({"normalizer": part("NFC")}, "a" + "\u0301\u0323" * 200, "more than 256 combining marks"),
        ({"normalizer": files.normalizers(*[files.replace("a", "a" * 9)] * 40)}, "a", "more than 32 times as long"),
        ({"pre_tokenizer": files.split("(a|a?)+a{40}[bc]")}, "a" * 60, "regular expression gave up"),
    ],
)
def test_a_text_past_a_limit_is_refused(tmp_path, changes, text, reason):
    with pytest.raises(Refusal, match=reason):
        Plugin(write(tmp_path, "gpt2", **changes)).encode([text])


@pytest.mark.parametrize("style", ["llama2", "bert"])
def test_it_passes_the_conformance_checks(levin, style):
    tokenizer = f"--tokenizer={write(levin.folder, style)}"
    report = levin.run("check-plugin", PLUGINS / "tokenizer_huggingface.so", tokenizer).stdout
    assert report.endswith(" 0 skipped, 0 failed\n")
