# Trains on the corpus, gates against the last release of weights, and publishes a new one.
# Copy it to .github/workflows/. deploy/README.md lists its variables and secrets.
name: weights

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:
    inputs:
      min-quality:
        description: Fail where quality on any device is below this
        default: "0.9"

permissions: {}

concurrency: weights

defaults:
  run:
    shell: bash

jobs:
  baseline:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    steps:
      - name: Download the last release
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          mkdir -p weights
          # A failure here stops the run: it must not pass for a first release, which has no baseline.
          tags=$(gh release list --exclude-drafts --exclude-pre-releases --limit 1000 --json tagName --jq '.[].tagName')
          tag=$(grep -m 1 '^weights-' <<<"$tags" || true)
          echo "${tag:-none}" >weights/baseline.txt
          if [[ -n $tag ]]; then gh release download "$tag" --pattern weights.safetensors --dir weights; fi
      - uses: actions/upload-artifact@v4
        with:
          name: baseline
          path: weights

  # The only job that can read the corpus. It has no rights on the repository.
  train:
    needs: baseline
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      image: ${{ vars.KERNELFLEET_IMAGE }}
      # The user that owns the workspace on GitHub's runners.
      options: --user 1001
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: baseline
          path: weights
      - name: Train and gate
        env:
          CORPUS: ${{ vars.KERNELFLEET_CORPUS }}
          MIN_QUALITY: ${{ inputs.min-quality || '0.9' }}
          AWS_ENDPOINT_URL: ${{ vars.AWS_ENDPOINT_URL }}
          AWS_REGION: ${{ vars.AWS_REGION }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
        run: |
          if [[ -z $AWS_ENDPOINT_URL ]]; then unset AWS_ENDPOINT_URL; fi
          trap 'if [[ -f weights/gate.md ]]; then cat weights/gate.md >>"$GITHUB_STEP_SUMMARY"; fi' EXIT
          kernelfleet-release "$CORPUS" weights --min-quality "$MIN_QUALITY"
      - uses: actions/upload-artifact@v4
        with:
          name: gated
          path: weights
          if-no-files-found: error

  publish:
    needs: train
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: gated
          path: weights
      - name: Publish a release
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
          TAG: weights-${{ github.run_number }}.${{ github.run_attempt }}
        run: gh release create "$TAG" weights/weights.safetensors --notes-file weights/gate.md --latest=false
