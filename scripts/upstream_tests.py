#!/usr/bin/env python3
"""Runs llama.cpp's own server tests on a stock and a patched server, with a local model in place of theirs.

Tests that expect their model's words fail on both. This fails if one passes on stock alone.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

# The other files need embedding, vision or adapter weights, or the network.
TOPICS = (
    *("basic", "chat_completion", "compat_anthropic", "compat_oai_responses", "completion", "ctx_shift", "ignore_eos"),
    *("kv_keep_only_active", "metrics", "sleep", "slot_save", "stream", "template", "tokenize"),
)
# It counts a prompt's batches, and stock ends one early to make a checkpoint.
DIFFERS_BY_DESIGN = "unit.test_chat_completion.test_return_progress[64-4-False]"
LOCAL_MODEL = """
import os
import utils

def start_locally(server, *args, start=utils.ServerProcess.start, **options):
    if server.model_url or "stories" not in (server.model_hf_repo or ""):
        pytest.skip("needs a model of its own")
    local = {"model_hf_repo": None, "model_hf_file": None, "model_file": os.environ["LOCAL_MODEL"], "n_threads": 1}
    before = {name: getattr(server, name) for name in local}
    vars(server).update(local)
    try:
        start(server, *args, **options)
    finally:
        vars(server).update(before)

utils.ServerProcess.start = start_locally
utils.ServerPreset.load_all = lambda: None
"""


def outcomes(tree: Path, server: Path, model: Path) -> dict[str, bool]:
    """Whether each test that ran passed."""
    with tempfile.TemporaryDirectory() as scratch:
        tests = Path(shutil.copytree(tree / "tools/server/tests", Path(scratch, "tools/server/tests")))
        Path(scratch, "models").symlink_to(tree.absolute() / "models")
        with (tests / "conftest.py").open("a") as conftest:
            conftest.write(LOCAL_MODEL)
        env = os.environ | {"LLAMA_SERVER_BIN_PATH": str(server.absolute()), "LOCAL_MODEL": str(model.absolute())}
        options = ["-q", "--tb=no", "--junitxml=report.xml", "-m", "not slow", "-k", "not vision and not multimodal"]
        files = [f"unit/test_{topic}.py" for topic in TOPICS]
        subprocess.run([sys.executable, "-m", "pytest", *options, *files], cwd=tests, env=env, check=False)
        cases = ElementTree.parse(tests / "report.xml").iter("testcase")
    return {f"{c.get('classname')}.{c.get('name')}": len(c) == 0 for c in cases if c.find("skipped") is None}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, help="a llama.cpp tree, whose tests' requirements are installed")
    parser.add_argument("stock", type=Path, help="its llama-server")
    parser.add_argument("patched", type=Path, help="the engine's llama-server")
    parser.add_argument("model", type=Path, help="a file that both can load, such as synth's tiny q2_0")
    args = parser.parse_args()
    stock, patched = (outcomes(args.tree, server, args.model) for server in (args.stock, args.patched))
    broken = [name for name, passed in stock.items() if passed and not patched.get(name)]
    print(f"of {len(stock)} tests, {sum(stock.values())} pass on stock and {sum(patched.values())} with the engine")
    for name in broken:
        print(f"passes on stock alone{', by design' if name == DIFFERS_BY_DESIGN else ''}: {name}")
    return 1 if set(broken) - {DIFFERS_BY_DESIGN} or not any(stock.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
