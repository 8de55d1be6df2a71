"""The ops on images and boxes."""

from typing import Any

import numpy as np

from stillflow.api import arrays
from stillflow.api.graph_import.converters import checked, converts, same
from stillflow.api.image import boxes
from stillflow.core.tensor import Tensor
from stillflow.formats import image_ops  # noqa: F401

for _kind in "ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor", "ScaleAndTranslate":
    same(f"{_kind} {_kind}Grad", "align_corners half_pixel_centers kernel_type antialias")
same("ResizeArea", "align_corners")
same("RGBToHSV HSVToRGB AdjustHue AdjustSaturation AdjustContrastv2 DrawBoundingBoxes DrawBoundingBoxesV2")
same("CropAndResize CropAndResizeGradBoxes", "method extrapolation_value")
same("CropAndResizeGradImage", "T method")
same("ImageProjectiveTransformV2", "interpolation")
same("NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5", "pad_to_max_output_size")
same("NonMaxSuppressionWithOverlaps CombinedNonMaxSuppression", "pad_per_class clip_boxes")

_JPEG = "channels ratio fancy_upscaling try_recover_truncated acceptable_fraction dct_method"
same("DecodeJpeg DecodeAndCropJpeg DecodePng DecodeGif DecodeBmp ExtractJpegShape", f"{_JPEG} dtype output_type")
_SAVING = "format quality progressive optimize_size chroma_downsampling density_unit x_density y_density xmp_metadata"
same("EncodeJpeg EncodeJpegVariableQuality EncodePng", f"{_SAVING} compression")

_SAMPLING = "seed seed2 aspect_ratio_range area_range max_attempts use_image_if_no_bounding_boxes"


@converts("SampleDistortedBoundingBox SampleDistortedBoundingBoxV2", f"{_SAMPLING} min_object_covered")
def _sample(size: Tensor, regions: Tensor, *share: Tensor, **attrs: Any) -> Any:
    given = {key: value for key, value in attrs.items() if value != ()}
    given.update(zip(["min_object_covered"], share, strict=False))
    return list(boxes.sample_distorted_bounding_box(size, regions, **given))


@converts("NonMaxSuppression NonMaxSuppressionV2", "iou_threshold")
def _suppress(*inputs: Tensor, name: str, **attrs: Any) -> Any:
    limits: list[Any] = [*attrs.values(), -np.inf]
    return checked("NonMaxSuppressionV3", *inputs, *limits, name=name)


@converts("ImageProjectiveTransform")
def _project(images: Tensor, transforms: Tensor, *, interpolation: str) -> Any:
    size = arrays.shape(images)[1:3]
    return checked("ImageProjectiveTransformV2", images, transforms, size, interpolation=interpolation)
