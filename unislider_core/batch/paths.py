"""Which files a batch reads, and the names that it writes."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..errors import UniSliderError
from ..export.slider_record import SLIDER_RECORD_FILE_NAME
from ..images.formats import HIDDEN_PREFIXES, list_image_files
from ..storage.files import check_file_exists, normalize_file_name


class MaskLookup:
    """Finds each image's mask: one file for all images, or the file with the image's name in a directory."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._paths_by_name: defaultdict[str, list[Path]] = defaultdict(list)
        self._paths_by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        for mask_path in list_image_files(path) if path and path.is_dir() else []:
            self._paths_by_name[normalize_file_name(mask_path.name)].append(mask_path)
            self._paths_by_stem[normalize_file_name(mask_path.stem)].append(mask_path)

    def find_mask(self, image_path: Path) -> Path | None:
        """For `a.jpg`, return `a.jpg.png`, else `a.jpg`, else `a.png`; `png` stands for any image suffix."""
        if self.path is None or not self.path.is_dir():
            return self.path
        name = normalize_file_name(image_path.name)
        stem = normalize_file_name(image_path.stem)
        matches = self._paths_by_stem[name] or self._paths_by_name[name] or self._paths_by_stem[stem]
        if len(matches) != 1:
            actual = ", ".join(path.name for path in matches) or "none"
            raise UniSliderError(f"Expected one mask named {image_path.stem}.* in the mask directory, got {actual}.")
        if matches[0].samefile(image_path):
            raise UniSliderError("The mask directory is the image directory: put the masks into one of their own.")
        return matches[0]


class OutputNames:
    """The names differ from each other and from the files in `directory`, even on a case-insensitive file system."""

    def __init__(self, image_paths: Sequence[Path], directory: Path) -> None:
        self._used_names = set(map(normalize_file_name, list_non_empty_files(directory)))
        self._stem_counts = Counter(normalize_file_name(path.stem) for path in image_paths)

    def assign(self, path: Path, suffix: str) -> str:
        """Name the result of `path` by its stem, or its whole name where stems repeat, or that with a number."""
        short_stems = [path.stem] if self._stem_counts[normalize_file_name(path.stem)] == 1 else []
        stems = itertools.chain(short_stems, [path.name], (f"{path.name}-{n}" for n in itertools.count(2)))
        name = next(stem + suffix for stem in stems if normalize_file_name(stem + suffix) not in self._used_names)
        self._used_names.add(normalize_file_name(name))
        return name


def list_non_empty_files(directory: Path) -> list[str]:
    """A file of 0 bytes, as a failed copy leaves it, is no result."""
    return [path.name for path in directory.iterdir() if path.lstat().st_size]


def list_input_files(input_path: Path, output_directory: Path) -> tuple[list[Path], list[str]]:
    """Return the images of a directory or one image, and the names of the directory's other files."""
    check_file_exists(input_path, "Input")
    check_is_not_saved_slider(input_path)
    if output_directory.exists() and output_directory.samefile(
        input_path if input_path.is_dir() else input_path.parent
    ):
        raise UniSliderError(f"Output directory {output_directory} is not empty: it holds the input. Choose another.")
    if not input_path.is_dir():
        return [input_path], []
    if not (image_paths := list_image_files(input_path)):
        raise UniSliderError(f"Directory {input_path} holds no images. Subdirectories are not read.")
    other_paths = [
        path for path in {*input_path.iterdir()} - {*image_paths} if path.resolve() != output_directory.resolve()
    ]
    return image_paths, sorted(path.name for path in other_paths if not path.name.startswith(HIDDEN_PREFIXES))


def check_is_not_saved_slider(path: Path) -> None:
    """Reject a slider directory, its record and its page as input. One of its frames is an image like any other."""
    directory = path.parent if path.name in (SLIDER_RECORD_FILE_NAME, "index.html") else path
    if (directory / SLIDER_RECORD_FILE_NAME).is_file():
        raise UniSliderError(
            f"{directory} is a saved slider, not a directory of photos. Open it with `unislider pick`, "
            "`unislider animate` or the UniSlider Load node."
        )
