"""`ImageDataGenerator`: random changes to images, and their standardization."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from stillflow.api.keras import backend
from stillflow.api.keras.options import checked_format
from stillflow.api.keras.preprocessing import image
from stillflow.api.keras.preprocessing.image_data_frames import DataFrameIterator
from stillflow.api.keras.preprocessing.image_iterators import DirectoryIterator, NumpyArrayIterator
from stillflow.api.namespace import export

_GEOMETRY = "theta", "tx", "ty", "shear", "zx", "zy"


def _shift(allowed: Any, size: int) -> Any:
    """A float is a bound, a list has the choices, and an integer counts them. Below 1 they are shares of the size."""
    if not np.any(allowed):
        return 0
    if isinstance(allowed, float | np.floating):
        shift = image.either_way(float(allowed))
    else:
        shift = np.random.choice(allowed) * np.random.choice([-1, 1])
    return shift * size if np.max(allowed) < 1 else shift


@export(image.HOME + "ImageDataGenerator")
class ImageDataGenerator:
    """Makes batches of changed images. Its draws come from NumPy's global generator."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __init__(
        self,
        featurewise_center: bool = False,
        samplewise_center: bool = False,
        featurewise_std_normalization: bool = False,
        samplewise_std_normalization: bool = False,
        zca_whitening: bool = False,
        zca_epsilon: float = 1e-06,
        rotation_range: float = 0,
        width_shift_range: Any = 0.0,
        height_shift_range: Any = 0.0,
        brightness_range: Any = None,
        shear_range: float = 0.0,
        zoom_range: Any = 0.0,
        channel_shift_range: float = 0.0,
        fill_mode: str = "nearest",
        cval: float = 0.0,
        horizontal_flip: bool = False,
        vertical_flip: bool = False,
        rescale: float | None = None,
        preprocessing_function: Any = None,
        data_format: str | None = None,
        validation_split: float = 0.0,
        dtype: Any = None,
    ) -> None:
        vars(self).update({name: value for name, value in locals().items() if name != "self"})
        if not 0 <= (validation_split or 0) < 1:
            raise ValueError(f"validation_split must be at least 0 and less than 1, not {validation_split}")
        self.zoom_range = [1 - zoom_range, 1 + zoom_range] if np.ndim(zoom_range) == 0 else list(zoom_range)
        for name in "zoom_range", "brightness_range":
            if (bounds := getattr(self, name)) is not None and np.shape(bounds) != (2,):
                raise ValueError(f"{name} must be a lower and an upper bound, not {bounds!r}")
        self.data_format, self.dtype = checked_format(data_format), dtype or backend.floatx()
        is_first = self.data_format == "channels_first"
        self.row_axis, self.col_axis, self.channel_axis = (2, 3, 1) if is_first else (1, 2, 3)
        self.featurewise_center = featurewise_center or featurewise_std_normalization or zca_whitening
        self.featurewise_std_normalization = featurewise_std_normalization and not zca_whitening
        self.samplewise_center = samplewise_center or samplewise_std_normalization
        self._validation_split = validation_split or 0
        vars(self).update(mean=None, std=None, principal_components=None)

    def flow(
        self,
        x: Any,
        y: Any = None,
        batch_size: int = 32,
        shuffle: bool = True,
        sample_weight: Any = None,
        seed: int | None = None,
        save_to_dir: Any = None,
        save_prefix: str = "",
        save_format: str = "png",
        subset: str | None = None,
    ) -> NumpyArrayIterator:
        """Batches from arrays."""
        return NumpyArrayIterator(**self._handed_on(locals()))

    def flow_from_directory(
        self,
        directory: Any,
        target_size: Any = (256, 256),
        color_mode: str = "rgb",
        classes: Any = None,
        class_mode: str | None = "categorical",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        save_to_dir: Any = None,
        save_prefix: str = "",
        save_format: str = "png",
        follow_links: bool = False,
        subset: str | None = None,
        interpolation: str = "nearest",
    ) -> DirectoryIterator:
        """Batches from a folder that has a folder of images for each class."""
        return DirectoryIterator(**self._handed_on(locals()))

    def flow_from_dataframe(
        self, dataframe: Any, directory: Any = None, *args: Any, **kwargs: Any
    ) -> DataFrameIterator:
        """Batches from a data frame that lists files and their targets. `DataFrameIterator` has the arguments."""
        return DataFrameIterator(self, dataframe, directory, *args, **kwargs)

    def _handed_on(self, arguments: dict[str, Any]) -> dict[str, Any]:
        own = {"image_data_generator": self, "data_format": self.data_format, "dtype": self.dtype}
        return {name: value for name, value in arguments.items() if name != "self"} | own

    def _fitted(self, option: str, statistic: str) -> bool:
        if getattr(self, option) and getattr(self, statistic) is None:
            warnings.warn(f"{option} does nothing until the generator has been given data with fit()", stacklevel=3)
            return False
        return bool(getattr(self, option))

    def standardize(self, x: Any) -> Any:
        """Applies the preprocessing function, the scale and the normalizations, in place."""
        if self.preprocessing_function:
            x = self.preprocessing_function(x)
        if self.rescale:
            x *= self.rescale
        if self.samplewise_center:
            x -= x.mean()
        if self.samplewise_std_normalization:
            x /= x.std() + 1e-6
        if self._fitted("featurewise_center", "mean"):
            x -= self.mean
        if self._fitted("featurewise_std_normalization", "std"):
            x /= self.std + 1e-6
        if self._fitted("zca_whitening", "principal_components"):
            x = (x.reshape(-1, len(self.principal_components)) @ self.principal_components).reshape(x.shape)
        return x

    def get_random_transform(self, img_shape: Any, seed: int | None = None) -> dict[str, Any]:
        """Draws the parameters for `apply_transform`."""
        if seed is not None:
            np.random.seed(seed)
        return {
            "theta": self.rotation_range and image.either_way(self.rotation_range),
            "tx": _shift(self.height_shift_range, img_shape[self.row_axis - 1]),
            "ty": _shift(self.width_shift_range, img_shape[self.col_axis - 1]),
            "shear": self.shear_range and image.either_way(self.shear_range),
            **image.zooms(self.zoom_range),
            "flip_horizontal": (np.random.random() < 0.5) * self.horizontal_flip,
            "flip_vertical": (np.random.random() < 0.5) * self.vertical_flip,
            "channel_shift_intensity": image.either_way(self.channel_shift_range) if self.channel_shift_range else None,
            "brightness": None if self.brightness_range is None else np.random.uniform(*self.brightness_range),
        }

    def apply_transform(self, x: Any, transform_parameters: dict[str, Any]) -> Any:
        """Changes one image."""
        given = transform_parameters
        axes = {name: getattr(self, name) - 1 for name in ("row_axis", "col_axis", "channel_axis")}
        geometry = {name: given[name] for name in _GEOMETRY if name in given}
        x = image.apply_affine_transform(x, **geometry, **axes, fill_mode=self.fill_mode, cval=self.cval)
        if given.get("channel_shift_intensity") is not None:
            x = image.apply_channel_shift(x, given["channel_shift_intensity"])
        for name, axis in ("flip_horizontal", "col_axis"), ("flip_vertical", "row_axis"):
            x = np.flip(x, axes[axis]) if given.get(name) else x
        return x if given.get("brightness") is None else image.apply_brightness_shift(x, given["brightness"])

    def random_transform(self, x: Any, seed: int | None = None) -> Any:
        """Changes one image at random."""
        return self.apply_transform(x, self.get_random_transform(x.shape, seed))

    def fit(self, x: Any, augment: bool = False, rounds: int = 1, seed: int | None = None) -> None:
        """Finds the statistics that the featurewise options and whitening need."""
        if (x := np.array(x, self.dtype)).ndim != 4:
            raise ValueError(f"a batch of images has 4 axes, but this has the shape {x.shape}")
        if seed is not None:
            np.random.seed(seed)
        x *= self.rescale or 1
        if augment:
            x = np.array([self.random_transform(one) for _ in range(rounds) for one in x], self.dtype)
        axes = 0, self.row_axis, self.col_axis
        if self.featurewise_center:
            self.mean = x.mean(axes, keepdims=True)[0]
            x -= self.mean
        if self.featurewise_std_normalization:
            self.std = x.std(axes, keepdims=True)[0]
        if self.zca_whitening:
            flat = x.reshape(len(x), -1)
            directions, variances, _ = np.linalg.svd(flat.T @ flat / len(flat), hermitian=True)
            self.principal_components = directions / np.sqrt(variances + self.zca_epsilon) @ directions.T
