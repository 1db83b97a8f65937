# shellcheck shell=bash
# Stands for a job script: it inherits the preloaded library, forks, and starts programs that have no MPI.
set -e
[[ $(echo inert | tr '[:lower:]' '[:upper:]') == INERT ]]
"$@"
