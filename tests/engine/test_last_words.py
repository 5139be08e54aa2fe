"""A program that ends has printed all of its log."""

import os
import subprocess


def starve_the_logger():
    """On one core, a batch thread that is woken waits for the running one's turn to end."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def test_the_reason_for_a_failure_is_never_lost(libraries, target):
    command = [libraries / "llama-perplexity", "-m", target, "-p", "the"]
    for _ in range(20):
        env = os.environ | {"AMBIENT_DISABLE": "?"}
        log = subprocess.run(command, env=env, preexec_fn=starve_the_logger, capture_output=True, text=True).stderr
        assert "or some of api matvec" in log and log.rstrip().endswith("failed to create context")
