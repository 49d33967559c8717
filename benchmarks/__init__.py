"""Speed, as ratios from interleaved runs. docs/benchmarks.md gives the commands and the figures."""
