# Needs the repository setting "Allow GitHub Actions to create and approve pull requests".
name: Propose a newer pin

on:
  schedule:
    - cron: "23 4 * * 1"
  workflow_dispatch:

permissions:
  actions: write
  contents: write
  pull-requests: write

jobs:
  propose:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      AMBIENT_ENGINE_HOME: /tmp/ambient-engine
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v6
      - run: sudo apt-get update && sudo apt-get install --no-install-recommends --yes libssl-dev pkg-config

      - name: Check the hooks on the fork's newest commit
        id: check
        run: |
          cargo run --locked -- update --upstream prism --check --out /tmp/report
          jq -r '"outcome=\(.outcome)\ncommit=\(.commit)"' /tmp/report/update.json >> "$GITHUB_OUTPUT"

      - name: Open a pull request
        if: steps.check.outputs.outcome == 'hooks-apply'
        env:
          COMMIT: ${{ steps.check.outputs.commit }}
        run: |
          branch="pin-${COMMIT:0:9}"
          if git ls-remote --exit-code --heads origin "$branch"; then exit 0; fi
          scripts/move-pin "$COMMIT"
          git switch --create "$branch"
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --all --message "Move the prism pin to ${COMMIT:0:9}"
          git push origin "$branch"
          gh pr create --fill --body "Every hook applies. Before merging, see that the branch compiles, run \`ambient-engine update --to $COMMIT\` on a card, and update docs/hooks.md and docs/building.md."
          # A push made with this token starts no workflow by itself.
          gh workflow run compile.yml --ref "$branch"
