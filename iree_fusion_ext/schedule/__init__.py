"""How a kernel runs, as data, and the search for that on each kind of device."""
