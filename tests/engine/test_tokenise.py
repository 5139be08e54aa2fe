"""Tokenising one message at a time gives the tokens of the whole prompt."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from support.texts import TEXTS

PIECES = [
    *(line for text in TEXTS.values() for line in text.splitlines(keepends=True)),
    *("hello", "The room", "it's", "I'M", "12345", "3.14", "...", "[/HISTORY]", "\n[", "[0", "a_b", "é", "e\u0301"),
    *("你好", "把灯关了", "。", "\uff0c", "\u3000", "🙂", "👩‍👩‍👧", "🇩🇪"),
    *(" ", "  ", "\t", "\n", "\n\n", "\r\n", " \n ", "\u00a0"),
    *(
        "<|im_start|>",
        "<|im_end|>",
        "<|im_start",
        "|>",
        "<",
        "<|endoftext|>",
        "<tool_call>",
        "</think>",
        "<|im_start|>user",
    ),
]


def chats(count):
    rng = random.Random(1)
    messages = []
    for _ in range(count):
        content = "".join(rng.choices(PIECES, k=rng.randrange(12)))
        ending = rng.choice(["<|im_end|>\n", "<|im_end|>\n", ""])
        messages = [*messages[: rng.randrange(8)], f"<|im_start|>{rng.choice(['user', 'system'])}\n{content}{ending}"]
        yield rng.choice(["", "", "", "", " ", "<|im_end|>", "你"]) + "".join(messages)


def test_with_the_real_vocabulary(assert_tokenised_alike, real_vocabulary):
    assert_tokenised_alike(real_vocabulary, list(chats(4000)))


@pytest.mark.optional
def test_with_the_smollm2_vocabulary(assert_tokenised_alike, pristine_tree, tmp_path):
    from huggingface_hub import snapshot_download

    checkpoint = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"])
    converter, vocabulary = Path(pristine_tree("mainline"), "convert_hf_to_gguf.py"), tmp_path / "vocabulary.gguf"
    subprocess.run([sys.executable, "-B", converter, checkpoint, "--vocab-only", "--outfile", vocabulary], check=True)
    assert_tokenised_alike(vocabulary, list(chats(4000)))
