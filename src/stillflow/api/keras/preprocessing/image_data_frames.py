"""Batches of the images that a data frame lists."""

import os
import warnings
from typing import Any

import numpy as np

from stillflow.api.arguments import as_list
from stillflow.api.keras.options import choice
from stillflow.api.keras.preprocessing.image_iterators import CLASS_MODES, ENDINGS, FromFiles, part_of


class DataFrameIterator(FromFiles):
    """`x_col` names the files. `y_col` has their classes as strings, or for "raw" and "multi_output" any targets.

    The last three arguments are those of earlier releases.
    """

    def __init__(
        self,
        image_data_generator: Any,
        dataframe: Any,
        directory: Any = None,
        x_col: str = "filename",
        y_col: Any = "class",
        weight_col: str | None = None,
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
        subset: str | None = None,
        interpolation: str = "nearest",
        validate_filenames: bool = True,
        has_ext: bool = True,
        sort: bool = False,
        drop_duplicates: bool = False,
    ) -> None:
        self._keep(locals() | {"data_format": image_data_generator.data_format, "dtype": image_data_generator.dtype})
        class_mode = "raw" if class_mode == "other" else class_mode
        self.class_mode = class_mode and choice(class_mode, "class_mode", *CLASS_MODES, "raw", "multi_output")
        if not all(isinstance(name, str) for name in dataframe[x_col]):
            raise TypeError(f"the column {x_col!r} must have the name of a file in every row")
        frame = dataframe.drop_duplicates(x_col) if drop_duplicates else dataframe
        frame = frame.sort_values(x_col) if sort else frame
        if not has_ext:
            whole = {
                os.path.splitext(name)[0]: name for name in os.listdir(directory) if name.lower().endswith(ENDINGS)
            }
            frame = frame.assign(**{x_col: [whole.get(name, name) for name in frame[x_col]]})
        if validate_filenames:
            frame = self._with_images(frame, x_col)
        has_classes = class_mode in ("categorical", "binary", "sparse")
        if has_classes:
            frame = self._with_known_classes(frame, y_col, classes)
        frame = frame.iloc[part_of(image_data_generator, subset, len(frame))]
        if has_classes:
            self.labels = self.classes = list(map(self._numbered, frame[y_col]))
        elif class_mode == "raw":
            self.labels = frame[y_col].to_numpy()
        elif class_mode == "multi_output":
            self.labels = [np.array(frame[column].tolist()) for column in as_list(y_col)]
        self.sample_weight = None if weight_col is None else frame[weight_col].to_numpy()
        self.filenames, self.samples = list(frame[x_col]), len(frame)
        self.filepaths = list(map(self._path, self.filenames))
        kind = "validated" if validate_filenames else "non-validated"
        ending = f" belonging to {len(self.class_indices)} classes" if has_classes else ""
        print(f"Found {self.samples} {kind} image filenames{ending}.")
        super().__init__(self.samples, batch_size, shuffle, seed)

    def _path(self, name: str) -> str:
        return os.path.join(self.directory or "", name)

    def _with_images(self, frame: Any, x_col: str) -> Any:
        found = np.array([x.lower().endswith(ENDINGS) and os.path.isfile(self._path(x)) for x in frame[x_col]], bool)
        if missing := list(frame[x_col][~found]):
            warnings.warn(
                f"{len(missing)} rows are left out, which name no image: {self._path(missing[0])!r} is one",
                stacklevel=4,
            )
        return frame[found]

    def _with_known_classes(self, frame: Any, y_col: str, classes: Any) -> Any:
        kinds = str | list | tuple if self.class_mode == "categorical" else str
        if odd := [label for label in frame[y_col] if not isinstance(label, kinds)]:
            raise TypeError(f"classes must be strings, but the column {y_col!r} has {odd[0]!r}; use astype(str)")
        classes = list(classes) if classes is not None and len(classes) else None
        classes = classes or sorted({name for label in frame[y_col] for name in as_list(label)})
        self.class_indices = {name: number for number, name in enumerate(sorted(set(classes)))}
        if self.class_mode == "binary" and len(self.class_indices) != 2:
            raise ValueError(f"class_mode 'binary' needs two classes, but there are {len(self.class_indices)}")
        return frame[np.array([self._numbered(label) not in (None, []) for label in frame[y_col]], bool)]

    def _numbered(self, label: Any) -> Any:
        known = self.class_indices
        return known.get(label) if isinstance(label, str) else [known[name] for name in label if name in known]

    def _targets(self, indices: Any) -> Any:
        if self.class_mode == "multi_output":
            return [column[indices] for column in self.labels]
        return self.labels[indices] if self.class_mode == "raw" else super()._targets(indices)

    def _get_batches_of_transformed_samples(self, index_array: Any) -> Any:
        batch = super()._get_batches_of_transformed_samples(index_array)
        return batch if self.sample_weight is None or not self.class_mode else (*batch, self.sample_weight[index_array])
