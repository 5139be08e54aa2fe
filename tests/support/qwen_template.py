"""Qwen3.8's chat template, made from Qwen3.5's, which llama.cpp ships, by changing the rules in which they differ."""

from pathlib import Path

EFFORT = """\
{%- set advice = '' %}
{%- if enable_thinking is not false %}
    {%- set effort = reasoning_effort | default('xhigh') %}
    {%- if effort == 'low' %}{%- set advice = 'Think only briefly.' %}
    {%- elif effort == 'xhigh' %}{%- set advice = 'Think long, and check your work.' %}
    {%- elif effort != 'medium' %}{{- raise_exception('No such effort.') }}{%- endif %}
{%- endif %}
"""
# Each is a piece of the template, and what takes its place.
CHANGES = [
    ("{%- if tools and tools is", EFFORT + "{%- if tools and tools is"),
    ('{{- "# Tools', "{{- advice + '\\n\\n' if advice else '' }}{{- \"# Tools"),
    (
        "system\\n' + content + '<|im_end|>\\n' }}",
        "system\\n' + advice + ('\\n\\n' if advice and content else '') + content + '<|im_end|>\\n' }}"
        "{%- elif advice %}{{- '<|im_start|>system\\n' + advice + '<|im_end|>\\n' }}",
    ),
    ("if loop.index0 > ns.", "if preserve_thinking is not false or loop.index0 > ns."),
    ("if '</think>' in content", "if false"),
    ("args_value is mapping or (args_value is sequence and args_value is not string)", "args_value is not string"),
]


def qwen3_8_template(tree: Path) -> str:
    text = (tree / "models/templates/Qwen3.5-4B.jinja").read_text()
    for piece, replacement in CHANGES:
        assert text.count(piece) == 1, piece
        text = text.replace(piece, replacement)
    return text
