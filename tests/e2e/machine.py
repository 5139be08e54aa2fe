"""A machine on which `up` builds and serves in seconds."""

import json
import re
import shutil
import sys
from pathlib import Path

from support import nvidia
from support.sandbox import Sandbox, free_port, wait_until, write
from support.server import serving
from support.toy import TREE

TESTS = Path(__file__).parents[1]
COMMITS = dict(re.findall(r'\[(\w+)\]\n.*\ncommit = "(\w+)"', (TESTS.parent / "UPSTREAM").read_text()))
FALLS_BACK = "so `up` goes on with mainline"
KEEPS_OLD = "so `up` goes on with the older"


class Machine(Sandbox):
    """A fake card and toolkit, no way to the git host, and toy trees that take the built-in engine."""

    def __init__(self, cli, root, toy, hooked_files, models):
        super().__init__(cli, root)
        self.toy = toy
        nvidia.install_driver(self)
        self.env["CUDA_HOME"] = str(nvidia.toolkit(root / "cuda", "12.4").parents[1])
        self.env["https_proxy"] = f"http://127.0.0.1:{free_port()}"
        program = f'#!/bin/sh\nexec "{sys.executable}" -S "{TESTS}/serving/fake_server.py" "$@"\n'
        self.env |= {"TOY_SERVER": str(write(root / "server", program, executable=True)), "FAKE_DIR": str(root)}
        write(root / "faults", "")
        self.files = ["--model", str(models / "target.gguf"), "--drafter", str(models / "drafter.gguf")]
        for name, text in hooked_files.items():
            # The hooks find their anchors in a comment, and the toy compiles none of the engine.
            write(toy.tree / name, f"{TREE[name]}#[=====[\n{text}\n]=====]\n" if name in TREE else text)
        self.add_source("mainline")

    def publish_model(self, faults):
        """Names the model like the published one."""
        model = self.root / "Ternary-Bonsai-2-27B-PTQ1_0.gguf"
        self.files[1] = str(shutil.copy(self.files[1], model))
        self.pretend(faults)

    def pretend(self, faults):
        """The builds run fake_llama.py, with the faults that are given for the start of their ids."""
        cases = "".join(f'*/builds/{start}*) export FAKE_FAULTS="{them}" ;; ' for start, them in faults.items())
        program = f'#!/bin/sh\ncase "$TOY_PATH" in {cases}esac\n'
        start = '{"env": {"TOY_PATH": "%s", "AMBIENT_DISABLE": "%s"}}\\n'
        program += f"""[ $# = 1 ] || printf '{start}' "$TOY_PATH" "$AMBIENT_DISABLE" >> "$FAKE_DIR/starts"\n"""
        write(self.root / "server", f'{program}exec "{sys.executable}" -S "{TESTS}/proving/fake_llama.py" "$@"\n')

    def add_source(self, name):
        return Path(shutil.copytree(self.toy.tree, self.home / "sources" / COMMITS[name]))

    def up(self, *args):
        """The id of the build that served, and all that was said."""
        with serving(self.cli, "up", [*self.files, *map(str, args)], self.env, self.root / "log") as server:
            is_replacing = re.search("building this release's|builds for this", server.log)
            if is_replacing and KEEPS_OLD not in server.log and "--force" not in args:
                wait_until(lambda: "has replaced" in server.log)
        return Path(self.starts[-1]["TOY_PATH"]).parents[1].name, server.log

    @property
    def starts(self):
        """The variables of each server so far."""
        return [json.loads(line)["env"] for line in (self.root / "starts").read_text().splitlines()]

    def up_fails(self, *args):
        return self.fails("up", "--port", free_port(), *self.files, *args)

    @property
    def launched(self):
        return Path(self.json("launch", "--print", *self.files)[0]).parents[1].name

    def build_older(self, *args, **provenance):
        """A build as a release with the toy's engine would have left it."""
        build = self.json("build", "--upstream", "mainline", "--patches", self.toy.patches, *args)
        manifest = self.manifest(build["id"])
        manifest["provenance"] |= {"own_engine": False} | provenance
        self.rewrite(manifest)
        return build["id"]

    def manifest(self, build):
        return json.loads((self.home / "builds" / build / "manifest.json").read_text())

    def rewrite(self, manifest):
        write(self.home / "builds" / manifest["id"] / "manifest.json", json.dumps(manifest))

    def doctor(self):
        return self.run("doctor", "--port", free_port(), *self.files).stdout
