"""These operators resample images and pick regions of them."""

import numpy as np

from runtime_tests.random_operators.draw import drawing, int64

# They are exact in binary, so that neither a size nor a nearest pixel hangs on a rounding.
_SCALES = (0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 4)


def _image(draw, dtype, resized):
    shape = draw.distinct(2, 1, 3) + draw.distinct(resized, 2, 7)
    return draw.data(draw.values(shape, dtype) if dtype.itemsize == 1 else draw.small(shape, dtype)), shape


def _scale(draw, size, may_stay):
    """ONNX Runtime copies an axis whose size stays the same, even where the attributes call for sampling it."""
    scales = [scale for scale in _SCALES if int(size * scale) != size or (scale == 1 and may_stay)]
    return draw.pick(*(scale for scale in scales if scale >= 1 or draw.op == "Resize"))


@drawing("Upsample Resize")
def resize(draw):
    is_modern = draw.opset >= 11
    mode = draw.option("mode", draw.pick("nearest", "linear", *["cubic"] * is_modern), "nearest")
    count = 2 if mode == "cubic" else draw.pick(1, 2, 2, 3)
    region = _resize_attributes(draw, mode, count) if is_modern else None
    # ONNX Runtime's antialiasing of signed bytes cuts off what is negative.
    dtype = draw.dtype(kinds="f" if mode == "cubic" else "fu" if draw.attributes.get("antialias") else "fiu")
    data, shape = _image(draw, dtype, count)
    # ONNX Runtime works out the weights in f32.
    draw.tolerance, draw.steps = 1e-5, int(mode != "nearest")
    may_stay = not draw.attributes.get("coordinate_transformation_mode", "").startswith("tf_")
    scales = np.float32([1, 1, *(_scale(draw, size, may_stay) for size in shape[2:])])
    if not is_modern:
        return [data, scales]
    spatial = [draw.signed(axis, len(shape)) for axis in draw.distinct(count, 2, count + 1)]
    axes = draw.option("axes", spatial, list(range(len(shape))))
    unused = np.float32([]) if draw.opset < 13 else None
    region = unused if region is None else region[:, axes].ravel()
    if draw.chance():
        return [data, region, scales[axes]]
    # When it keeps the aspect ratio, ONNX Runtime overlooks negative axes, and may not smooth an axis that stays.
    if "axes" in draw.attributes and min(axes) >= 0 and may_stay and not draw.attributes.get("antialias"):
        draw.maybe(keep_aspect_ratio_policy=draw.pick("stretch", "not_larger", "not_smaller"))
    sizes = [draw.pick(*(new for new in range(1, 12) if may_stay or new != old)) for old in shape[2:]]
    return [data, region, unused, int64(shape[:2] + sizes)[axes]]


def _resize_attributes(draw, mode, count):
    """Gives the region to crop to, if the attributes call for one."""
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    transforms += ["half_pixel_symmetric"] * (draw.opset >= 19)
    transforms += ["tf_half_pixel_for_nn"] * (draw.opset < 13 and mode == "nearest")
    transform = draw.option("coordinate_transformation_mode", draw.pick(*transforms))
    if mode == "nearest":
        draw.maybe(nearest_mode=draw.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"))
    else:
        draw.flags("antialias")
    if mode == "cubic":
        draw.maybe(cubic_coeff_a=draw.pick(-0.5, -0.6))
        draw.flags("exclude_outside")
    if transform != "tf_crop_and_resize":
        return None
    draw.maybe(extrapolation_value=float(draw.integer(1, 9)))
    starts, ends = draw.between([count], "f4", -0.2, 0.4), draw.between([count], "f4", 0.6, 1.2)
    return np.float32([[0, 0, *starts], [1, 1, *ends]])


@drawing("GridSample")
def grid_sample(draw):
    dtype, rank = draw.dtype(kinds="f"), draw.pick(2, 2, 3) if draw.opset >= 20 else 2
    modes = ["nearest", "linear", "cubic"] if draw.opset >= 20 else ["nearest", "bilinear", "bicubic"]
    draw.maybe(mode=draw.pick(*modes[: 5 - rank]), padding_mode=draw.pick("zeros", "border", "reflection"))
    draw.flags("align_corners")
    data, shape = _image(draw, dtype, rank)
    reach = draw.pick(1, 1.5, 4)
    # ONNX Runtime works out some weights in f32.
    draw.tolerance = 2e-5
    return [data, draw.data(draw.between([shape[0], *draw.sizes(rank), rank], dtype, -reach, reach), static=[-1])]


@drawing("AffineGrid")
def affine_grid(draw):
    rank = draw.pick(2, 3)
    size = draw.distinct(rank + 2, 2, 6)
    draw.flags("align_corners")
    draw.tolerance = 1e-5
    return [draw.data(draw.small([size[0], rank, rank + 1], draw.dtype()), static=[1, 2]), int64(size)]


def _boxes(draw, outer, dtype, reach):
    corners = draw.between([*outer, 2], dtype, 0, reach)
    return np.concatenate([corners, corners + draw.between([*outer, 2], dtype, 0.5, 5)], -1)


@drawing("RoiAlign")
def roi_align(draw):
    dtype, count, (height, width) = draw.dtype(), draw.integer(1, 4), draw.distinct(2, 1, 4)
    draw.maybe(output_height=height, output_width=width, sampling_ratio=draw.integer(0, 3))
    draw.maybe(spatial_scale=draw.real(0.4, 1.3))
    if draw.option("mode", draw.pick("avg", "avg", "max")) == "max":
        # ONNX Runtime warns that its maximum is incorrect with any other ratio.
        draw.set(sampling_ratio=1)
    draw.maybe(coordinate_transformation_mode=draw.pick("half_pixel", "output_half_pixel"))
    data, shape = _image(draw, dtype, 2)
    boxes = draw.data(_boxes(draw, [count], dtype, 3), static=[1])
    return [data, boxes, draw.data(draw.between([count], np.int64, 0, shape[0] - 1))]


@drawing("MaxRoiPool")
def roi_pool(draw):
    dtype, count = draw.dtype(), draw.integer(1, 4)
    draw.set(pooled_shape=draw.distinct(2, 1, 4))
    draw.maybe(spatial_scale=draw.real(0.4, 1.3))
    data, shape = _image(draw, dtype, 2)
    images = draw.between([count, 1], np.int64, 0, shape[0] - 1).astype(dtype)
    return [data, draw.data(np.hstack([images, _boxes(draw, [count], dtype, 3)]), static=[1])]


@drawing("NonMaxSuppression")
def suppression(draw):
    (batch, classes), count = draw.distinct(2, 1, 3), draw.integer(4, 9)
    boxes = _boxes(draw, [batch, count], np.float32, 2)
    if not draw.flag("center_point_box") and draw.chance(0.3):
        boxes = boxes[..., [2, 1, 0, 3]]
    operands = [draw.data(boxes, static=[2]), draw.data(draw.between([batch, classes, count], "f4", 0, 1))]
    limit = draw.weight(int64([draw.integer(1, 10)])) if draw.chance(0.9) else None
    return [*operands, limit, *(draw.optional(draw.weight, draw.between([1], "f4", 0.1, 0.6)) for _ in range(2))]
