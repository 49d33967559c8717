import numpy as np

from tests.samples import sample


@sample("winograd", tolerance=1e-5, whole_tiles=[8, 12, 5, ()], ragged=[7, 9, 19, ()], dynamic_batch=[6, 5, 3, (0,)])
def three_by_three(p, height, width, channels, dynamic):
    padded = p.pad(p.input(2, height, width, channels, dynamic=dynamic), [0, 1, 1, 0], [0, 1, 1, 0])
    return p.relu(p.conv("conv_2d_nhwc_hwcf", padded, p.weight(3, 3, channels, 11), bias=p.weight(11)))


@sample("winograd", tolerance=1e-5)
def three_by_three_with_a_runtime_filter(p):
    return p.conv("conv_2d_nchw_fchw", p.input(1, 5, 9, 12), p.input(7, 5, 3, 3))


@sample("winograd", "form-kernels", tolerance=1e-5, large_tiles=[16, 20], small_tiles=[7, 5])
def wide_three_by_three(p, height, width):
    padded = p.pad(p.input(1, height, width, 68), [0, 1, 1, 0], [0, 1, 1, 0])
    return p.relu(p.conv("conv_2d_nhwc_hwcf", padded, p.weight(3, 3, 68, 76), bias=p.weight(76)))


@sample("winograd", tolerance=1e-3)
def three_by_three_in_halves(p):
    padded = p.pad(p.input(1, 9, 10, 6, dtype=np.float16), [0, 1, 1, 0], [0, 1, 1, 0])
    return p.conv(
        "conv_2d_nhwc_hwcf", padded, p.weight(3, 3, 6, 19, dtype=np.float16), bias=p.weight(19, dtype=np.float16)
    )
