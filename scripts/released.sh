# The last release, which a change must stay compatible with. Source this file from the root of a clone.
RELEASED=1651858

# export_released [PATH...]: puts those files of the release in the folder $released, which goes when the script ends.
export_released() {
  if ! git cat-file -e "$RELEASED^{commit}" 2>/dev/null; then
    echo "The released commit $RELEASED is not in this clone. Run: git fetch --unshallow" >&2
    exit 1
  fi
  released=$(mktemp -d)
  trap 'rm -rf "$released"' EXIT
  git archive "$RELEASED" "$@" | tar -x -C "$released"
}
