"""The parts of `benchmarks.speed`: its cases, its tools, and how one is run on the other."""
