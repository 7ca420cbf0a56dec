# The linters that .ci/run uses.
channels: [conda-forge, nodefaults]
dependencies:
  - clang-tools=22.1
  - clang-22=22.1 # For the compiler's own headers, which clang-tidy needs.
  - buildifier=8.5
  - buf=1.66
  - ruff=0.16
  - mypy=1.20
  - shellcheck=0.11
