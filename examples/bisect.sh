#!/bin/sh
# For `git bisect run`:  sh bisect.sh GOOD_DUMP COMMAND...
# Runs COMMAND with dumping on. A new warning marks the commit bad; any error skips it.
good=$1
shift
# A fault of the set-up is no commit's: a status above 127 stops the search.
hlodiff ls "$good" > /dev/null || exit 255
dump=$(mktemp -d) || exit 125
trap 'rm -rf "$dump"' EXIT

hlodiff record "$dump" -- "$@" || exit 125
hlodiff "$good" "$dump" --fail-on warning
case $? in
    0) exit 0 ;;
    1) exit 1 ;;
    *) exit 125 ;;
esac
