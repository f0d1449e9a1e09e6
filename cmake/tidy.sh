#!/bin/sh
# tidy.sh BUILD JOBS: runs clang-tidy on the project's files as BUILD compiled them. A file that has passed is checked
# again only once its object or the list of checks has changed.
set -eu
sed -En 's/^ *"(file|output)": "(.*)",?$/"\2"/p' "$1/compile_commands.json" | paste - - |
  grep -v -e /.venv/ -e /_deps/ |
  xargs -n 2 -P "$2" sh -ec '
    cd "$1"
    [ "$3.tidy" -nt "$3" ] && [ "$3.tidy" -nt "$0" ] && exit
    clang-tidy -p . --config-file "$0" --quiet "$2"
    touch "$3.tidy"' "$PWD/.clang-tidy" "$1"
