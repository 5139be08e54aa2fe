"""The drafter's own kernels, and the vocabulary that it drafts from."""

import subprocess

import numpy as np

from support.gguf_file import BLOCKS, Gguf

# Where the F16 scales lie in a block of Q4_K and of Q6_K.
SCALES = {12: [0, 1], 14: [104]}


def complete(server, seed, count):
    request = {"prompt": [300 + seed], "n_predict": count, "temperature": 0, "return_tokens": True, "ignore_eos": True}
    reply = server.post("/completion", request)
    return reply["tokens"], reply["timings"]["draft_n_accepted"]


def test_the_dense_formats_are_read_as_ggml_reads_them(program):
    result = subprocess.run([program("programs/dense_formats.cpp")], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_our_kernels_draft_as_upstreams_do(engine_server, target, tmp_path):
    # The synthetic drafter's layer is nearly silent, and would hide a fault in it.
    loud = Gguf.read(target.with_name("drafter.gguf"))
    for name, tensor in loud.tensors.items():
        if name.endswith(("attn_output.weight", "ffn_down.weight")):
            blocks = np.frombuffer(tensor.data, "<f2").reshape(-1, BLOCKS[tensor.kind][1] // 2).copy()
            blocks[:, SCALES[tensor.kind]] *= 16
            tensor.data = blocks.tobytes()
    arguments = ["--no-repack", "--spec-draft-model", loud.write(tmp_path / "loud.gguf")]

    def accepted(disable, *launch):
        with engine_server(f"draft-length,{disable}", *launch) as server:
            return np.array([complete(server, seed, 12)[1] for seed in range(6)])

    # Rounding may break a tie between two successors the other way. A layer that computes something else breaks many.
    ours = accepted("", *arguments)
    assert abs(ours - accepted("draft-layer", *arguments)).sum() <= 1
    assert abs(ours - accepted("", "--no-repack")).sum() >= 4


def test_a_short_vocabulary_finds_a_language_in_the_high_ids(engine_server, output_of, tmp_path):
    output_of("synth", "--size", "tiny", "--type", "ptq1_0", "--words", "384", "--out", tmp_path)
    texts, accepted = {}, {}
    for length in (0, 512, 128):
        with engine_server("draft-length", model=tmp_path / "target.gguf", draft_vocabulary=length) as server:
            texts[length], counts = zip(*(complete(server, seed, 40) for seed in range(3)), strict=True)
        accepted[length] = sum(counts)
    assert texts[0] == texts[512] == texts[128] and min(map(min, texts[0])) > 3072
    assert accepted[0] > 50 and accepted[512] >= 0.98 * accepted[0]
    assert accepted[128] < 0.9 * accepted[0], "a list that is shorter than the language must lose"
