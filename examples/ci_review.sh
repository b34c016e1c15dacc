#!/usr/bin/env bash
# Reviews a branch in CI: ANTHROPIC_API_KEY=... examples/ci_review.sh origin/main
#
# Prints the review. Exits 0 only if the verdict is to approve, 4 at a cap, and otherwise 1 or 2.
# the-reviewer is read-only, and without --trust the checkout's own settings and code are ignored.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A file, since through a pipe a git that fails or is slow would leave a review of nothing.
git diff --no-ext-diff "${1:-origin/main}...HEAD" -- >"$work/change.diff"
if [ ! -s "$work/change.diff" ]; then
    echo "There is no change to review." >&2
    exit 2
fi

gofer run the-reviewer "Review this" --json --store "sqlite:///$work/sessions.db" \
    --max-cost "${MAX_COST:-0.50}" --max-seconds "${MAX_SECONDS:-600}" \
    <"$work/change.diff" >"$work/events.jsonl" || status=$?

tail -n 1 "$work/events.jsonl" | python3 -I -c '
import json, re, sys

end = json.loads(sys.stdin.read() or "{}")
review = end.get("text", "")
# A CI runner takes a line that begins with :: for a command.
print(re.sub(r"(?m)^", "| ", re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", "", review)))
print(end.get("reason", ""), file=sys.stderr)
sys.exit(not re.match(r"(?i)\W*(verdict\W*)?approve\b", review))
' || exit "${status:-1}"
exit "${status:-0}"
