#!/bin/bash
# Usage: extract.sh COMMIT FOLDER. Writes the files of a released commit, from git's history.
set -euo pipefail
commit=$1 folder=$2

fail() {
    printf 'cannot build the release %s: %s\n  %s\n' "${commit:0:7}" "$1" "$2" >&2
    exit 1
}

if ! command -v git >/dev/null; then
    fail "git is not installed" "Install git. The tests of tests/formats need no history."
elif ! complaint=$(git rev-parse --git-dir 2>&1); then
    fail "git says \"$complaint\"" "Run this in a clone. The tests of tests/formats need no history."
elif ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    if [[ $(git rev-parse --is-shallow-repository) == true ]]; then
        fail "this clone is shallow" "Run: git fetch --unshallow"
    fi
    fail "this clone lacks that commit" "Run: git fetch origin $commit"
fi

rm -rf "$folder" "$folder.partial"
mkdir -p "$folder.partial"
git archive "$commit" | tar -x -C "$folder.partial"
mv "$folder.partial" "$folder"
