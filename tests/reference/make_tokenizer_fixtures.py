"""Records digests of what the `tokenizers` library makes of each style's texts.

PYTHONPATH=tests python tests/reference/make_tokenizer_fixtures.py
"""

import json
import tempfile
from pathlib import Path

from support.parity import FIXTURES
from support.tokenizer_files import RECORDED_TEXTS, STYLES, Reference, behaviour, digest, write

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        digests = {name: digest(behaviour(Reference(write(Path(folder), name)), RECORDED_TEXTS)) for name in STYLES}
    (FIXTURES / "tokenizers.json").write_text(json.dumps(digests, indent=1) + "\n")
