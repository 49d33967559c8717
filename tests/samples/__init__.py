"""Programs that set each rule to work. The IR tests look at what becomes of them, and the device tests run them."""

from dataclasses import dataclass

from tests.programs import Program


@dataclass(frozen=True)
class Sample:
    write: object
    rules: tuple
    tolerance: float

    def program(self):
        program = Program()
        results = self.write(program)
        return program.returning(*results if isinstance(results, tuple | list) else [results])


SAMPLES = {}


def sample(*rules, tolerance=0, **variants):
    """Registers a program for which every one of `rules` applies when they are forced in that order."""

    def register(write):
        for name, arguments in variants.items() or [("", ())]:
            SAMPLES[f"{write.__name__}_{name}".rstrip("_")] = Sample(
                lambda p, arguments=arguments: write(p, *arguments), rules, tolerance
            )
        return write

    return register


def text_of(name):
    return SAMPLES[name].program().text


from tests.samples import elementwise, gemm, horizontal, integers, kernels, layouts, quantized, reductions, winograd  # noqa: E402, F401  (they register themselves)
