"""Make small copies of pictures, within a fixed amount of work. One that is corrupt or huge gives a reason instead."""

import base64
import io
import warnings
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfr_arrow._core.wording import size_text
from tfr_arrow._inspect.contents import Medium
from tfr_arrow._payloads.file_types import IMAGE, file_type_of

# A picture this small is kept as it is, and the browser shows its pixels as squares.
LARGEST_UNCHANGED = 48
# Work is counted in decoded pixels. A page's worth takes about a third of a second.
WORK_FOR_A_PAGE, WORK_FOR_A_PICTURE = 24_000_000, 20_000_000
# A JPEG is decoded at an eighth of its width, so its work lies mostly in its bytes.
JPEG_PIXELS_FOR_ONE = 4
# Each scan of a progressive JPEG goes over the whole picture. Encoders write about ten.
START_OF_SCAN, MOST_SCANS = b"\xff\xda", 64
# A grey picture with no higher value is a mask of class numbers, which would look black.
HIGHEST_CLASS = 32


class Thumbnail(NamedTuple):
    """`address` is a data URI. Without one, `note` says why. `width` and `height` are the picture's own."""

    address: str
    note: str = ""
    width: int = 0
    height: int = 0

    @property
    def is_pixelated(self) -> bool:
        return max(self.width, self.height) <= LARGEST_UNCHANGED


class Thumbnailer:
    def __init__(self) -> None:
        self._work_left = WORK_FOR_A_PAGE

    def thumbnail(self, medium: Medium, side: int) -> Thumbnail | None:
        """None if the page has no work left for a picture of this size."""
        if medium.content is None:
            return Thumbnail("", f"Too large to show\n{size_text(medium.size)}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of large and odd files, which get a placeholder here.
            try:
                return self._made(medium.content, side)
            except Image.DecompressionBombError:
                return Thumbnail("", "Too large to show")
            except Exception:  # Pillow's decoders raise errors of many classes on damaged files.
                return Thumbnail("", f"Corrupt, or not a picture\n{size_text(medium.size)}")

    def _made(self, content: bytes | np.ndarray, side: int) -> Thumbnail | None:
        picture = _opened(content)
        width, height = picture.size
        work = width * height
        if isinstance(content, bytes) and picture.format in ("JPEG", "MPO"):
            is_slow = content.count(START_OF_SCAN) > MOST_SCANS
            work = WORK_FOR_A_PICTURE + 1 if is_slow else work // JPEG_PIXELS_FOR_ONE + len(content) // 2
        if work > WORK_FOR_A_PICTURE:
            return Thumbnail("", f"Too large to show\n{width:,} x {height:,}")
        if work > self._work_left:
            return None
        self._work_left -= work
        picture.draft("RGB", (side, side))
        picture, note = _visible(picture)
        picture.thumbnail((side, side), Image.Resampling.BILINEAR)
        # A new picture has none of the metadata, which can be far larger than the pixels.
        copy = Image.new("RGB", picture.size, "#ddd")
        copy.paste(picture, mask=picture if picture.mode == "RGBA" else None)
        file_format, file = "png" if max(width, height) <= LARGEST_UNCHANGED else "jpeg", io.BytesIO()
        copy.save(file, file_format, quality=80)
        return Thumbnail(data_uri(f"image/{file_format}", file.getvalue()), note, width, height)


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _opened(content: bytes | np.ndarray) -> Image.Image:
    """This reads only the header. Pillow may try only the format that we recognised: some others run programs."""
    if isinstance(content, np.ndarray):
        return Image.fromarray(content[..., 0] if content.shape[-1] == 1 else content)
    file_type = file_type_of(content)
    if file_type is None or file_type.family != IMAGE:
        raise ValueError("not a picture")
    return Image.open(io.BytesIO(content), formats=[file_type.name.upper()])


def _visible(picture: Image.Image) -> tuple[Image.Image, str]:
    """The picture in 8-bit colour, and a note if its values were stretched for that, as those of a depth map are."""
    if picture.mode == "L" or picture.mode.startswith(("I", "F")):
        levels = np.asarray(picture)
        step = max(max(levels.shape) // 512, 1)
        levels = np.nan_to_num(levels[::step, ::step].astype(np.float64), posinf=0, neginf=0)
        low, high = levels.min(), levels.max()
        if picture.mode != "L" or low < high <= HIGHEST_CLASS:
            stretched = Image.fromarray(((levels - low) / (high - low or 1) * 255).astype(np.uint8))
            return stretched.convert("RGB"), f"values {low:g} to {high:g}, shown as black to white"
    return picture.convert("RGBA" if picture.has_transparency_data else "RGB"), ""
