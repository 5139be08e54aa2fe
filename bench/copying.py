#!/usr/bin/env python3
"""Measures `draft-copy` on a reply that restates its prompt, which `ambient-engine bench` has no synthetic case of.

The model must be made with `--output-gain=0`. It then repeats itself from the same word, and every draft is accepted.
"""

import os
import statistics

from serving import files_of, parser_for, post, serving


def main() -> None:
    args = parser_for(__doc__).parse_args()
    for disable in ("draft-copy", ""):
        with serving([args.cli, "launch", *files_of(args)], os.environ | {"AMBIENT_DISABLE": disable}) as url:
            request = {"prompt": "the", "n_predict": 46, "temperature": 0, "return_tokens": True}
            passage = post(f"{url}/completion", request)["tokens"]
            request |= {"prompt": passage + passage[:5], "n_predict": 41}
            rates = [post(f"{url}/completion", request)["timings"]["predicted_per_second"] for _ in range(9)]
        print(f"restating the prompt, without {disable or 'nothing'}: {statistics.median(rates):.0f} tok/s")


if __name__ == "__main__":
    main()
