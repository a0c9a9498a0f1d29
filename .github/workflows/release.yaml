# Publishes the images and the charts of a version tag, under ghcr.io/OWNER/REPOSITORY.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

concurrency: release-${{ github.ref }}

jobs:
  upgrade:
    runs-on: ubuntu-24.04 # It comes with containerd and runc.
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The last release is an earlier commit.
          persist-credentials: false

      - name: Upgrade the last release to this one, while pods are being created
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq --no-install-recommends busybox-static containernetworking-plugins debootstrap \
            debian-archive-keyring
          sudo scripts/check_upgrade

  publish:
    needs: upgrade
    runs-on: ubuntu-24.04 # It comes with Docker and Helm.
    timeout-minutes: 45
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Check that the tag is the charts' version
        run: deploy/images/check-tag "$GITHUB_REF_NAME"

      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          # An image's name must be in lower case.
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"

      # The images go first, so that no published chart names an image that is missing.
      - name: Push the images
        run: |
          docker buildx create --use
          deploy/images/push "$REGISTRY" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA"

      - name: Push the charts
        run: deploy/images/push-charts "$REGISTRY"
