"""Resizing, cropping, colour, boxes and image codecs."""

from __future__ import annotations

from graphdsl.rules import checks, windows
from graphdsl.rules.context import Rule, RuleContext, Table

_RESIZES = "ResizeBilinear ResizeBicubic ResizeNearestNeighbor ResizeArea QuantizedResizeBilinear"
_RESIZE_GRADIENTS = "ResizeBilinearGrad ResizeBicubicGrad"
_SUPPRESSIONS = (
    "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 "
    "NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps CombinedNonMaxSuppression"
)
_KERNELS = "lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic"
_JPEG_FORMATS = {"": (1, 3), "grayscale": (1,), "rgb": (3,)}


def _expect_channels(n: RuleContext, field: str, counts: tuple[int, ...]) -> None:
    if n.size(field, -1) not in counts:
        raise checks.wrong_shape(n, field, f"end in {' or '.join(map(str, counts))} channels")


def _channels(fields: str, *counts: int) -> Rule:
    return checks.each(fields, lambda n, field: _expect_channels(n, field, counts))


def _jpeg_channels(n: RuleContext) -> None:
    _expect_channels(n, n.first("image", "images"), _JPEG_FORMATS[n.attrs.get("format", "")])


def _box_indices(n: RuleContext) -> None:
    batch = windows.shape_in(n, n.first("image", "image_size"), 4)[0]
    checks.expect_indices(n, "box_ind", n.value("box_ind"), batch, "the batch")


def _crop_gradient(n: RuleContext) -> None:
    count = checks.expect_rank(n, "grads", 4)[0]
    checks.expect(n, "boxes", (count, 4), "four corners for each crop")
    checks.expect(n, "box_ind", (count,), "an image for each crop")
    channels = windows.shape_in(n, n.first("image", "image_size"), 4)[3]
    checks.expect(n, "grads", (count, None, None, channels), "the image's channels")


def _resize_gradient(n: RuleContext) -> None:
    batch, _, _, channels = checks.expect_rank(n, "original_image", 4)
    checks.expect(n, "grads", (batch, None, None, channels), "the image's batch and channels")


def _transforms(n: RuleContext) -> None:
    count = checks.expect_rank(n, "transforms", 2)[0]
    batch = count if count in (1, None) else checks.expect_rank(n, "images", 4)[0]
    checks.expect(n, "transforms", (batch, 8), "a row for each image, or one for all")


def _scale(n: RuleContext) -> None:
    for field in ("scale", "translation"):
        checks.expect(n, field, (2,), "height, width")
    if min(n.numbers("scale")) <= 0:
        raise n.error("out-of-range", "scale", f"{n.subject('scale')} must be positive")


def _boxes_per_image(n: RuleContext) -> None:
    checks.expect(n, "boxes", (n.size("images", 0), None, 4), "batch, boxes, corners")


def _decoded_channels(n: RuleContext) -> None:
    allowed = (0, 1, 3) if "Jpeg" in n.op else (0, 1, 3, 4)
    if n.attrs["channels"] not in allowed:
        demand = f"be one of {list(allowed)}, where 0 keeps the file's"
        raise n.error("out-of-range", "channels", f"{n.subject('channels')} must {demand}")


RULES: Table = {
    f"{_RESIZES} {_RESIZE_GRADIENTS} ResizeNearestNeighborGrad": [
        checks.sizes("size", 1),
        checks.not_empty("images", slice(1, None)),
    ],
    f"{_RESIZES} {_RESIZE_GRADIENTS}": [checks.exclusive("align_corners", "half_pixel_centers")],
    _RESIZE_GRADIENTS: [_resize_gradient, checks.not_empty("grads original_image", slice(1, 3))],
    "CropAndResizeGradBoxes CropAndResizeGradImage": [_crop_gradient],
    "CropAndResize CropAndResizeGradBoxes CropAndResizeGradImage": [
        checks.sizes("crop_size", 1),
        checks.not_empty("image grads", slice(1, 3)),
        _box_indices,
    ],
    "CropAndResizeGradImage ExtractGlimpse ExtractGlimpseV2": [checks.sizes("image_size size")],
    "FusedResizeAndPadConv2D ScaleAndTranslate": [checks.sizes("size", 1)],
    "ScaleAndTranslate": [_scale, checks.one_of("kernel_type", _KERNELS)],
    "ImageProjectiveTransformV2 ImageProjectiveTransformV3": [
        checks.sizes("output_shape", 1),
        checks.scalar("fill_value"),
        checks.one_of("interpolation", "NEAREST BILINEAR"),
        checks.one_of("fill_mode", "CONSTANT REFLECT WRAP NEAREST"),
        _transforms,
    ],
    "AdjustHue AdjustSaturation": [_channels("images", 3), checks.scalar("delta scale")],
    "DrawBoundingBoxes DrawBoundingBoxesV2": [_boxes_per_image],
    _SUPPRESSIONS: [
        checks.within("iou_threshold", 0, 1),
        checks.within("soft_nms_sigma", 0),
        checks.sizes("max_output_size"),
        checks.sizes("max_output_size_per_class max_total_size", 1),
    ],
    "EncodePng": [_channels("image", 1, 2, 3, 4), checks.within("compression", -1, 9)],
    "EncodeJpeg EncodeJpegVariableQuality": [_jpeg_channels, checks.within("quality", 0, 100)],
    "EncodePng EncodeJpeg": [checks.not_empty("image", slice(-3, None))],
    "DecodeJpeg DecodeAndCropJpeg DecodePng DecodeImage": [_decoded_channels],
}
