"""Small tokenizer.json files in the styles of published models, texts for them, and a way to call the plugin."""

import collections
import contextlib
import functools
import gettext
import hashlib
import itertools
import json
import random
import struct
import subprocess
from pathlib import Path

import numpy as np

from support.command import BUILD, PLUGINS, SOURCE

SAMPLE = (
    "The tokenizer's job isn't hard, they'RE told: 1234567 tokens, 3.14 of them odd.\r\n\n\n"
    "    def merge(left, right):\n\t\treturn left + right  # <s> the   end </s>\n"
    "Ça va, Straße? Cafe\u0301 İstanbul ΟΔΟΣ \ufb01ne ½ Ⅷ x² ٣٤\u00a0\u2003\u180e\u200d\u00ad\x00\x0b\x85\ufffd "
    "Привет, мир! 你好，世界。こんにちは 한국어 \u1112\u1161\u11ab नमस्ते مرحبا 👩‍💻🙂 ▁low"
    "<|user|> the  <mask>  word, sword words <pad>x THE END  "
)  # fmt: skip
PIECES = [*SAMPLE, *SAMPLE.split(" "), " ", "  ", "\n", "<s>", "</s>", "<mask>", "<|user|>", "word", "the end"]

PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
SPELLING = {byte: chr(byte) for byte in PRINTABLE}
SPELLING |= {byte: chr(0x100 + i) for i, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))}


def random_texts(count, seed=0):
    draw = random.Random(seed)
    return ["".join(draw.choices(PIECES, k=draw.randrange(25))) for _ in range(count)]


def merge(symbols, pair):
    merged = []
    for symbol in symbols:
        if merged and (merged[-1], symbol) == pair:
            merged[-1] += symbol
        else:
            merged.append(symbol)
    return merged


def train_bpe(text, alphabet, count, **settings):
    """Merges may cross words, so that a missing cut shows."""
    symbols, merges = [each for each in text if each in alphabet], []
    for _ in range(count):
        [(pair, _)] = collections.Counter(itertools.pairwise(symbols)).most_common(1)
        symbols = merge(symbols, pair)
        merges.append(list(pair))
    tokens = dict.fromkeys([*alphabet, *("".join(pair) for pair in merges)])
    return {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": merges} | settings


@functools.cache
def models():
    spelled = "".join(SPELLING[byte] for byte in SAMPLE.encode())
    known = ["<unk>", "<s>", "</s>", *sorted({each for each in SAMPLE + "▁" if each < "\u0500" or each == "▁"})]
    named = [*known, *(f"<0x{byte:02X}>" for byte in range(256))]
    marked = SAMPLE.replace(" ", "▁")
    plain = train_bpe(SAMPLE, known, 60, unk_token="<unk>")
    words = dict.fromkeys([*plain["vocab"], *(f"##{token}" for token in plain["vocab"]), *"你好世界", "word"])
    return {
        "bytes": train_bpe(spelled, list(SPELLING.values()), 150),
        "fallback": train_bpe(marked, named, 100, unk_token="<unk>", byte_fallback=True, fuse_unk=True),
        "plain": plain,
        "pieces": {
            "type": "WordPiece", "vocab": {token: i for i, token in enumerate(words)}, "unk_token": "<unk>",
            "continuing_subword_prefix": "##", "max_input_chars_per_word": 12,
        },
    }  # fmt: skip


def part(kind, **settings):
    return {"type": kind} | settings


def byte_level(prefix=False, regex=True):
    return part("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def split(regex, behavior="Isolated", invert=False):
    return part("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def replace(text, content):
    return part("Replace", pattern={"String": text}, content=content)


def metaspace(scheme, splits):
    return part("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


def added(content, special=True, **flags):
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": 0, "content": content, "special": special} | plain | flags


def template(*items):
    def item(name):
        return {"Sequence" if name == "A" else "SpecialToken": {"id": name, "type_id": 0}}

    known = {name: {"id": name, "ids": [number], "tokens": [name]} for name, number in [("<s>", 1), ("</s>", 2)]}
    single = [item(name) for name in items]
    return part("TemplateProcessing", single=single, pair=single, special_tokens=known)


def words_pattern(digits):
    return split(
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*"
        r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def in_turn(*parts):
    return part("Sequence", pretokenizers=list(parts))


def normalizers(*parts):
    return part("Sequence", normalizers=list(parts))


def bert(lowercase):
    return part("BertNormalizer", clean_text=True, handle_chinese_chars=True, strip_accents=None, lowercase=lowercase)


SPECIAL = [added("<s>"), added("</s>"), added("<|user|>")]
STRIP = part("Strip", content=" ", start=1, stop=0)
UNMARK = part("Sequence", decoders=[replace("▁", " "), part("ByteFallback"), part("Fuse"), STRIP])
BYTES = {"model": "bytes", "pre_tokenizer": byte_level(), "decoder": byte_level()}
PIECES_STYLE = {
    "model": "pieces",
    "pre_tokenizer": part("BertPreTokenizer"),
    "decoder": part("WordPiece", prefix="##", cleanup=True),
}
FLAGGED = [
    added("<mask>", lstrip=True), added("<|user|>", rstrip=True), added("word", False, single_word=True),
    added("The End", False, normalized=True), added("<s>"), added("<s> the", False),
]  # fmt: skip
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]

STYLES = {
    "gpt2": BYTES | {"post_processor": byte_level()},
    "smollm2": BYTES | {"pre_tokenizer": in_turn(part("Digits", individual_digits=True), byte_level())},
    "roberta": BYTES | {
        "pre_tokenizer": byte_level(prefix=True),
        "post_processor": byte_level() | part("RobertaProcessing", sep=["</s>", 2], cls=["<s>", 1]),
    },
    "llama3": BYTES | {
        "settings": {"ignore_merges": True},
        "pre_tokenizer": in_turn(words_pattern(r"\p{N}{1,3}"), byte_level(regex=False)),
        "post_processor": part("Sequence", processors=[byte_level(), template("<s>", "A")]),
    },
    "qwen": BYTES | {
        "normalizer": part("NFC"), "pre_tokenizer": in_turn(words_pattern(r"\p{N}"), byte_level(regex=False)),
    },
    "llama2": {
        "model": "fallback", "normalizer": normalizers(part("Prepend", prepend="▁"), replace(" ", "▁")),
        "post_processor": template("<s>", "A"), "decoder": UNMARK,
    },
    "mistral": {"model": "fallback", "pre_tokenizer": metaspace("first", False), "decoder": UNMARK},
    "metaspace": {
        "model": "plain", "normalizer": part("NFKC"), "pre_tokenizer": metaspace("always", True),
        "decoder": metaspace("always", True), "settings": {"fuse_unk": True},
    },
    "bert": PIECES_STYLE | {"normalizer": bert(True), "post_processor": template("<s>", "A", "</s>")},
    "bert-cased": PIECES_STYLE | {
        "normalizer": bert(False), "post_processor": part("BertProcessing", sep=["</s>", 2], cls=["<s>", 1]),
    },
    "added": BYTES | {"normalizer": part("Lowercase"), "added_tokens": FLAGGED},
    "stripped": {
        "model": "plain", "pre_tokenizer": part("Whitespace"),
        "normalizer": normalizers(part("NFKD"), part("StripAccents"), part("Strip", strip_left=True, strip_right=True)),
    },
    "punctuation": {
        "model": "plain", "normalizer": part("Replace", pattern={"Regex": r"\s{2,}|\d$"}, content="_"),
        "settings": {"unk_token": None},
        "pre_tokenizer": in_turn(
            part("WhitespaceSplit"), part("Punctuation", behavior="Contiguous"), part("Digits", individual_digits=False)
        ),
    },
} | {
    f"{behavior}{'-inverted' * invert}": {"model": "plain", "pre_tokenizer": split("[e ]", behavior, invert)}
    for behavior in BEHAVIORS
    for invert in (False, True)
}  # fmt: skip


def document(style, **changes):
    parts = {"version": "1.0", "added_tokens": SPECIAL} | STYLES[style] | changes
    model = models()[parts["model"]] if isinstance(parts["model"], str) else parts["model"]
    settings = parts.pop("settings", {})
    return parts | {"model": model | settings}


def write(folder, style, config=None, **changes):
    """Writes tokenizer.json, and tokenizer_config.json if there is a `config`. Returns the first one's path."""
    folder.mkdir(exist_ok=True)
    if config:
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(document(style, **changes)))
    return folder / "tokenizer.json"


class Refusal(Exception):
    pass


class Plugin:
    """Each method starts the plugin anew, and takes a list. `seconds` is what the last one's calls took."""

    def __init__(self, path):
        self.path, self.info, self.seconds, self.opening_seconds = path, None, 0, 0

    def call(self, letter, inputs):
        requests = b"".join(letter + struct.pack("=Q", len(each)) + each for each in inputs)
        command = [BUILD / "tests/tokenizers/call", PLUGINS / "tokenizer_huggingface.so", self.path]
        data = subprocess.run(command, input=requests, stdout=subprocess.PIPE, check=True, timeout=300).stdout
        outputs, times, at = [], [], 0
        while at < len(data):
            status, nanoseconds, size = struct.unpack_from("=3q", data, at)
            at += 24 + size
            if status != 0:
                raise Refusal(data[at - size : at].decode(errors="replace"))
            outputs.append(data[at - size : at])
            times.append(nanoseconds / 1e9)
        self.info, self.opening_seconds, self.seconds = json.loads(outputs[0]), times[0], sum(times[1:])
        return outputs[1:]

    def open(self):
        self.call(b"e", [])
        return self.info

    def encode(self, texts, special=False):
        outputs = self.call(b"s" if special else b"e", [text.encode(errors="surrogateescape") for text in texts])
        return [np.frombuffer(each, np.int32).tolist() for each in outputs]

    def decode(self, lists):
        return [each.decode(errors="replace") for each in self.call(b"d", [np.int32(ids).tobytes() for ids in lists])]

    def format_chats(self, chats):
        return [each.decode() for each in self.call(b"c", [json.dumps(chat).encode() for chat in chats])]


class Reference:
    """The `tokenizers` library, behind the methods of `Plugin`."""

    def __init__(self, path):
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_file(str(path))

    def encode(self, texts, special=False):
        return [self.tokenizer.encode(text, add_special_tokens=special).ids for text in texts]

    def decode(self, lists):
        return [self.tokenizer.decode(ids) for ids in lists]


RECORDED_TEXTS = 200


def behaviour(tokenizer, count):
    """The ids of the sample and of `count` random texts, without and with special tokens, and their decoding."""
    texts = [SAMPLE, *random_texts(count)]
    plain = tokenizer.encode(texts)
    return list(zip(texts, plain, tokenizer.encode(texts, special=True), tokenizer.decode(plain), strict=True))


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


LANGUAGES = ["de", "fr", "vi", "tr", "el", "ru", "ar", "he", "hi", "ta", "th", "ja", "ko", "zh_CN"]


@functools.cache
def real_texts(each):
    """Up to `each` characters of the system's translations into each language, of Levin's code, and of emoji."""
    texts = {}
    for language in LANGUAGES:
        lines = []
        for path in sorted(Path("/usr/share/locale", language).rglob("*.mo")):
            if sum(map(len, lines)) > each:
                break
            with open(path, "rb") as file, contextlib.suppress(UnicodeError, IndexError, ValueError):
                lines += gettext.GNUTranslations(file)._catalog.values()
        texts[language] = "\n".join(lines)[:each]
    for name, pattern in {"c": "core/**/*.c", "python": "tests/**/*.py", "english": "docs/**/*.md"}.items():
        texts[name] = "".join(path.read_text() for path in sorted(SOURCE.glob(pattern)))[:each]
    draw = random.Random(0)
    emoji = [*map(chr, range(0x1F300, 0x1FAF9)), *100 * [" ", "\u200d", "\ufe0f", "\U0001f3fd", "ok", "!"]]
    texts["emoji"] = "".join(draw.choices(emoji, k=each // 8))
    return {name: text for name, text in texts.items() if text}


PUBLISHED = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt2": "openai-community/gpt2",
    "bert": "google-bert/bert-base-uncased",
    "bert-multilingual": "google-bert/bert-base-multilingual-cased",
}


def published(name, folder, texts):
    """A tokenizer.json from the hub; or for another style, one that `tokenizers` trains on the texts."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer, pre_tokenizers, trainers

    if name in PUBLISHED:
        return Path(hf_hub_download(PUBLISHED[name], "tokenizer.json"))
    path = write(folder, name, added_tokens=[])
    tokenizer = Tokenizer.from_file(str(path))
    names = ["<unk>", "<s>", "</s>"]
    if STYLES[name]["model"] == "fallback":
        # As SentencePiece does, training keeps merges within words, and leaves rare characters to the bytes.
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        alphabet = {"special_tokens": names + [f"<0x{byte:02X}>" for byte in range(256)], "limit_alphabet": 1000}
    else:
        alphabet = {"special_tokens": names, "initial_alphabet": list(SPELLING.values())}
    trainer = trainers.BpeTrainer(vocab_size=8000, show_progress=False, **alphabet)
    tokenizer.train_from_iterator([text[:20_000] for text in texts], trainer)
    return write(folder, name, model=json.loads(tokenizer.to_str())["model"])
