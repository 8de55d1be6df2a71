"""Endless batches of augmented images, from an array or a tree of folders."""

import os
import threading
from typing import Any, Self

import numpy as np

from stillflow.api.keras import backend
from stillflow.api.keras.options import checked_format, choice
from stillflow.api.keras.preprocessing.image import COLOR_MODES, HOME, array_to_img, img_to_array, load_img
from stillflow.api.keras.sequence import Sequence
from stillflow.api.namespace import export

ENDINGS = ".png", ".jpg", ".jpeg", ".bmp", ".ppm", ".tif", ".tiff"
CLASS_MODES = "categorical", "binary", "sparse", "input"


@export(HOME + "Iterator")
class Iterator(Sequence):
    """Batches of `n` samples, by number or in turn. Subclasses define `_get_batches_of_transformed_samples`."""

    def __init__(self, n: int, batch_size: int, shuffle: bool, seed: int | None) -> None:
        self.n, self.batch_size, self.shuffle, self.seed = n, batch_size, shuffle, seed
        self.batch_index = self.total_batches_seen = 0
        self.index_array: Any = None
        self.lock = threading.Lock()
        self.index_generator = self._flow_index()

    def _set_index_array(self) -> None:
        self.index_array = np.random.permutation(self.n) if self.shuffle else np.arange(self.n)

    def _indices(self, batch: int, starts_anew: bool) -> Any:
        if self.seed is not None:
            np.random.seed(self.seed + self.total_batches_seen)
        self.total_batches_seen += 1
        if starts_anew:
            self._set_index_array()
        return self.index_array[batch * self.batch_size :][: self.batch_size]

    def _flow_index(self) -> Any:
        while True:
            batch, self.batch_index = self.batch_index, (self.batch_index + 1) % max(len(self), 1)
            yield self._indices(batch, batch == 0)

    def _get_batches_of_transformed_samples(self, index_array: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define _get_batches_of_transformed_samples")

    def __len__(self) -> int:
        return -(-self.n // self.batch_size)

    def __getitem__(self, idx: int) -> Any:
        if idx >= len(self):
            raise ValueError(f"there are {len(self)} batches, so none numbered {idx}")
        return self._get_batches_of_transformed_samples(self._indices(idx, self.index_array is None))

    def on_epoch_end(self) -> None:
        self._set_index_array()

    def reset(self) -> None:
        """Makes the next batch the first."""
        self.batch_index = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self.next()

    def next(self) -> Any:
        """The next batch."""
        with self.lock:
            indices = next(self.index_generator)
        return self._get_batches_of_transformed_samples(indices)


def part_of(generator: Any, subset: str | None, count: int) -> slice:
    """The validation set comes first."""
    if subset is None:
        return slice(None)
    cut = int(count * generator._validation_split)
    return slice(cut) if choice(subset, "subset", "training", "validation") == "validation" else slice(cut, None)


class _Augmenting(Iterator):
    def _keep(self, arguments: dict[str, Any]) -> None:
        names = "image_data_generator", "save_to_dir", "save_prefix", "save_format", "subset"
        vars(self).update({name: arguments[name] for name in names})
        self.data_format = checked_format(arguments["data_format"])
        self.dtype = arguments["dtype"] or backend.floatx()

    def _images(self, indices: Any, read: Any, shape: tuple[int, ...]) -> Any:
        own, batch = vars(self), np.zeros((len(indices), *shape), self.dtype)
        for place, index in enumerate(indices):
            x, generator = read(index), own["image_data_generator"]
            batch[place] = generator.standardize(generator.random_transform(x)) if generator else x
        for index, x in zip(indices, batch, strict=True) if own["save_to_dir"] else ():
            name = f"{own['save_prefix']}_{index}_{np.random.randint(10**7)}.{own['save_format']}"
            array_to_img(x, self.data_format).save(os.path.join(own["save_to_dir"], name))
        return batch


@export(HOME + "NumpyArrayIterator")
class NumpyArrayIterator(_Augmenting):
    """Batches from an array of images. `x` may be a pair of that and other inputs, which pass unchanged."""

    def __init__(
        self,
        x: Any,
        y: Any,
        image_data_generator: Any,
        batch_size: int = 32,
        shuffle: bool = False,
        sample_weight: Any = None,
        seed: int | None = None,
        data_format: str | None = None,
        save_to_dir: Any = None,
        save_prefix: str = "",
        save_format: str = "png",
        subset: str | None = None,
        dtype: Any = None,
    ) -> None:
        self._keep(locals())
        x, others = x if isinstance(x, list | tuple) else (x, [])
        others = others if isinstance(others, list) else [others]
        if np.ndim(x) != 4:
            raise ValueError(f"a batch of images has 4 axes, but this has the shape {np.shape(x)}")
        if lengths := [len(a) for a in (y, sample_weight, *others) if a is not None and len(a) != len(x)]:
            raise ValueError(f"there are {len(x)} images, but {lengths[0]} labels, weights or other inputs")
        part = part_of(image_data_generator, subset, len(x))
        self.x, self.x_misc = np.asarray(x[part], self.dtype), [np.asarray(other)[part] for other in others]
        self.y, self.sample_weight = (a if a is None else np.asarray(a)[part] for a in (y, sample_weight))
        if subset and y is not None and not np.array_equal(np.unique(np.asarray(y)[part]), np.unique(y)):
            raise ValueError(f"the {subset} subset lacks some of the classes; shuffle the arrays first")
        super().__init__(len(self.x), batch_size, shuffle, seed)

    def _get_batches_of_transformed_samples(self, index_array: Any) -> Any:
        images = self._images(index_array, lambda index: self.x[index].copy(), self.x.shape[1:])
        inputs = [images, *(other[index_array] for other in self.x_misc)] if self.x_misc else images
        if self.y is None:
            return inputs
        return inputs, *(a[index_array] for a in (self.y, self.sample_weight) if a is not None)


def _images_under(folder: str, follow_links: bool) -> list[str]:
    """Without the `._` files in which macOS keeps attributes, which are no images whatever their names."""
    found = sorted(os.walk(folder, followlinks=follow_links))
    names = ((root, name) for root, _, files in found for name in sorted(files))
    return [os.path.join(root, x) for root, x in names if x.lower().endswith(ENDINGS) and not x.startswith("._")]


class FromFiles(_Augmenting):
    """Subclasses list the `filepaths` and their `classes`."""

    filepaths: list[str]
    classes: Any
    class_indices: dict[Any, int]
    class_mode: str | None

    def _keep(self, arguments: dict[str, Any]) -> None:
        super()._keep(arguments)
        self.directory, self.interpolation = arguments["directory"], arguments["interpolation"]
        self.target_size = tuple(arguments["target_size"])
        self.color_mode = choice(arguments["color_mode"], "color_mode", *COLOR_MODES)
        channels, is_first = len(COLOR_MODES[self.color_mode]), self.data_format == "channels_first"
        self.image_shape = (channels, *self.target_size) if is_first else (*self.target_size, channels)

    def _read(self, index: int) -> Any:
        image = load_img(self.filepaths[index], False, self.color_mode, self.target_size, self.interpolation)
        return img_to_array(image, self.data_format)

    def _targets(self, indices: Any) -> Any:
        if self.class_mode != "categorical":
            return np.array([self.classes[index] for index in indices], self.dtype)
        rows = np.zeros((len(indices), len(self.class_indices)), self.dtype)
        for row, index in zip(rows, indices, strict=True):
            row[self.classes[index]] = 1
        return rows

    def _get_batches_of_transformed_samples(self, index_array: Any) -> Any:
        images = self._images(index_array, self._read, self.image_shape)
        if self.class_mode is None:
            return images
        return images, images.copy() if self.class_mode == "input" else self._targets(index_array)


@export(HOME + "DirectoryIterator")
class DirectoryIterator(FromFiles):
    """Batches from a folder that has a folder of images for each class."""

    def __init__(
        self,
        directory: Any,
        image_data_generator: Any,
        target_size: Any = (256, 256),
        color_mode: str = "rgb",
        classes: Any = None,
        class_mode: str | None = "categorical",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        data_format: str | None = None,
        save_to_dir: Any = None,
        save_prefix: str = "",
        save_format: str = "png",
        follow_links: bool = False,
        subset: str | None = None,
        interpolation: str = "nearest",
        dtype: Any = None,
    ) -> None:
        self._keep(locals())
        self.class_mode = class_mode and choice(class_mode, "class_mode", *CLASS_MODES)
        classes = classes or sorted(entry.name for entry in os.scandir(directory) if entry.is_dir())
        self.class_indices, self.num_classes = {name: number for number, name in enumerate(classes)}, len(classes)
        groups = [_images_under(os.path.join(directory, name), follow_links) for name in classes]
        groups = [group[part_of(image_data_generator, subset, len(group))] for group in groups]
        self.filepaths = [path for group in groups for path in group]
        self.filenames = [os.path.relpath(path, directory) for path in self.filepaths]
        self.labels = self.classes = np.repeat(np.arange(len(groups), dtype=np.int32), list(map(len, groups)))
        self.samples = len(self.filepaths)
        print(f"Found {self.samples} images belonging to {self.num_classes} classes.")
        super().__init__(self.samples, batch_size, shuffle, seed)
