"""How a kernel runs: a schedule as data, the choice of one, and its lowering to loops."""
