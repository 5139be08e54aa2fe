"""How each agent is given an MCP server and a question, and what its tools are called."""

import json
import shlex
import sys
from pathlib import Path

from recipes import recipe
from stage import call

from support.sandbox import write

HOUSE = [sys.executable, str(Path(__file__).with_name("house_mcp.py"))]
SUMMARY = "The logs were dull."


class Agent:
    summary = SUMMARY
    told_of_blindness = "cannot see"

    def __init__(self, stage):
        self.stage = stage
        self.configure()

    def ask(self, question, replies, resume=False):
        # A recipe ends with the command that starts the agent.
        command = recipe(self.heading, "sh").rstrip() + " " + shlex.join(self.arguments(question, resume))
        return self.stage.run(command, replies, aside=self.summary)


class ClaudeCode(Agent):
    heading = "Claude Code"
    summary = f"<summary>{SUMMARY}</summary>"
    # It compacts 13,000 tokens earlier than the others.
    small_context = 40960

    def configure(self):
        servers = {"mcpServers": {"house": {"command": HOUSE[0], "args": HOUSE[1:]}}}
        write(self.stage.home / ".claude.json", json.dumps(servers))

    def arguments(self, question, resume):
        return ["--print", question, *(["--continue"] if resume else []), "--allowedTools", "mcp__house__temperature"]

    def read(self, path):
        return call("Read", file_path=path)

    look_at = read

    def measure(self, room):
        name = "mcp__house__temperature"
        return [call("ToolSearch", query=f"select:{name}", max_results=1), call(name, room=room)]


class Codex(Agent):
    heading = "Codex"
    small_context = 24576

    def configure(self):
        house = f"[mcp_servers.house]\ncommand = {json.dumps(HOUSE[0])}\nargs = {json.dumps(HOUSE[1:])}\n"
        write(self.stage.home / ".codex/config.toml", f"analytics.enabled = false\nfeedback.enabled = false\n{house}")

    def arguments(self, question, resume):
        return ["exec", "--skip-git-repo-check", *(["resume", "--last"] if resume else []), question]

    def read(self, path):
        return call("exec_command", cmd=f"cat {path}")

    def look_at(self, path):
        return call("view_image", path=path)

    def measure(self, room):
        return [call("mcp__house__temperature", room=room)]


class Opencode(Agent):
    heading = "opencode"
    # Its settings say that the model is blind, so it sends a line of its own.
    told_of_blindness = "does not support image input"
    small_context = 24576

    def configure(self):
        settings = {"mcp": {"house": {"type": "local", "command": HOUSE}}, "share": "disabled"}
        write(self.stage.home / ".config/opencode/opencode.json", json.dumps(settings))

    def arguments(self, question, resume):
        return ["run", *(["--continue"] if resume else []), question]

    def read(self, path):
        return call("read", filePath=path)

    look_at = read

    def measure(self, room):
        return [call("house_temperature", room=room)]
