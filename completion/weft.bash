#!/usr/bin/env bash
# Completion for bash. The program supplies the candidates: see src/cli/completion.cpp.

_weft() {
  # COMP_WORDS is also split at "=", so the line is split anew. The x keeps an empty last word.
  local words candidate files=false
  # shellcheck disable=SC2162  # A backslash keeps a space inside its word.
  read -a words <<<"${COMP_LINE:0:COMP_POINT}x"
  words[-1]=${words[-1]%x}

  COMPREPLY=()
  while IFS=$'\t' read -r candidate _; do
    if [[ $candidate == :files ]]; then files=true; else COMPREPLY+=("$candidate"); fi
  done < <("${1/#\~/$HOME}" --complete "${words[@]:1}" 2>/dev/null)

  if ! $files; then
    [[ ${COMPREPLY[0]-} != --*[=.] ]] || compopt -o nospace
  elif ((${#COMPREPLY[@]} == 0)); then
    compopt -o default
  else
    compopt -o filenames
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$2")
  fi
}

complete -F _weft weft
