"""These operators process sound."""

import numpy as np

from runtime_tests.random_operators.draw import code_of, drawing, int64


@drawing("DFT")
def fourier_transform(draw):
    shape, is_inverse, parts = draw.distinct(draw.integer(2, 3), 2, 9), draw.flag("inverse"), draw.pick(1, 2)
    if parts == 1 and not is_inverse:
        draw.flags("onesided")
    draw.tolerance = 2e-5
    axis = draw.pick(draw.integer(1, len(shape) - 1), draw.integer(-len(shape), -2))
    length = draw.optional(np.array, draw.integer(2, 12), draw.dtype(1))
    signal = draw.data(draw.small([*shape, parts], draw.dtype()), static=[-1])
    return [signal, length, draw.optional(draw.moved, "axis", axis)]


@drawing("STFT")
def short_time_transform(draw):
    dtype, size_type, frame = draw.dtype(), draw.dtype(1), draw.integer(3, 12)
    parts = 1 if draw.flag("onesided", 1) else draw.pick(1, 2)
    draw.tolerance = 2e-5
    signal = draw.data(draw.small([draw.integer(1, 3), frame + draw.integer(0, 20), parts], dtype), static=[-1])
    window = draw.optional(draw.weight, draw.between([frame], dtype, 0, 1))
    length = None if window and draw.chance() else np.array(frame, size_type)
    return [signal, np.array(draw.integer(1, 6), size_type), window, length]


@drawing("HannWindow HammingWindow BlackmanWindow")
def window_function(draw):
    draw.flags("periodic")
    draw.maybe(output_datatype=code_of(draw.dtype(None, kinds="f")))
    # The coefficients are given in f32.
    draw.tolerance = 1e-6
    return [np.array(draw.integer(2, 20), draw.dtype())]


@drawing("MelWeightMatrix")
def mel_weights(draw):
    draw.maybe(output_datatype=code_of(draw.dtype(None, kinds="f")))
    sizes = [draw.integer(2, 8), draw.pick(16, 30, 64), draw.pick(8000, 16000)]
    return [*map(int64, sizes), np.float32(draw.real(0, 300)), np.float32(draw.real(2000, 3900))]
