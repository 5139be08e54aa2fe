"""Our logits against those of unpatched `current` mainline, which has Hadamard code of its own."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.gguf_file import BOOL, Gguf

KL_TOLERANCE = 0.001
TOKENS = 72
# libllama alone, and its C++ unoptimised: compiling takes far longer than the tiny model runs.
CMAKE_OPTIONS = [
    *("-GNinja", "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_C_FLAGS=-O1", "-DLLAMA_BUILD_COMMON=OFF", "-DLLAMA_BUILD_APP=OFF"),
    *("-DGGML_OPENMP=OFF", "-DGGML_LLAMAFILE=OFF", "-DGGML_CPU_REPACK=OFF"),
]


@pytest.fixture(scope="module")
def their_decode(pristine_tree, lasting_env, decoder, tmp_path_factory):
    tree = pristine_tree("current")
    build = Path(lasting_env["AMBIENT_ENGINE_HOME"], "reference", tree.name)
    subprocess.run(["cmake", "-S", tree, "-B", build, *CMAKE_OPTIONS], check=True)
    subprocess.run(["cmake", "--build", build, "--target", "llama"], check=True)
    source, binary = Path(__file__).parent / "programs/decode.cpp", tmp_path_factory.mktemp("current") / "decode"
    includes = [f"-I{tree}/include", f"-I{tree}/ggml/include", "-Wno-deprecated-declarations"]
    links = [f"-L{build}/bin", f"-Wl,-rpath,{build}/bin", "-lllama", "-lggml-base"]
    subprocess.run(["g++", "-std=c++17", *includes, source, *links, "-o", binary], check=True)
    return decoder(binary)


@pytest.fixture(scope="module")
def folded_q2_0(tiny_model):
    return tiny_model("q2_0-folded") / "target.gguf"


def log_probabilities(decoded):
    assert decoded.logits is not None, decoded.log
    rows = decoded.logits.reshape(TOKENS, -1).astype(np.float64)
    return rows - np.logaddexp.reduce(rows, axis=1, keepdims=True)


def mean_kl_divergence(theirs, ours):
    p, q = log_probabilities(theirs), log_probabilities(ours)
    divergence = float((np.exp(p) * (p - q)).sum(axis=1).mean())
    print(f"mean KL divergence {divergence:.2g}")
    return divergence


@pytest.mark.parametrize("width", [1, 4, 16, TOKENS])
@pytest.mark.parametrize("disable", ["", "all"], ids=["engine", "formats alone"])
@pytest.mark.parametrize("kind", ["ptq1_0", "pq2_0", "q2_0-folded"])
def test_our_logits_are_those_of_upstreams_own_rotation(
    decode, their_decode, tiny_model, folded_q2_0, kind, disable, width
):
    ours = decode(tiny_model(kind) / "target.gguf", width, disable, tokens=TOKENS)
    assert (" is off" in ours.log) == bool(disable)
    assert mean_kl_divergence(their_decode(folded_q2_0, width, tokens=TOKENS), ours) < KL_TOLERANCE


def drop_the_rotation(keys):
    return {name: entry for name, entry in keys.items() if not name.startswith("prism.hadamard.")}


def drop_the_permutation(keys):
    return keys | {"prism.hadamard.gdn_v_grouped": (BOOL, False)}


@pytest.mark.parametrize("width", [4, TOKENS])
@pytest.mark.parametrize("spoil", [drop_the_rotation, drop_the_permutation])
def test_that_agreement_needs_the_rotation(decode, their_decode, target, folded_q2_0, tmp_path, spoil, width):
    model = Gguf.read(folded_q2_0)
    spoilt = Gguf(spoil(model.keys), model.tensors).write(tmp_path / "spoilt.gguf")
    theirs, ours = their_decode(spoilt, width, tokens=TOKENS), decode(target, width, tokens=TOKENS)
    assert mean_kl_divergence(theirs, ours) > 10 * KL_TOLERANCE
