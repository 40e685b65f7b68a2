"""Small image files of every kind that people keep, and what Pillow makes of them."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps


def picture(random, width, height):
    """Colour noise on a slope, so that a pixel out of place or a missing tap shows."""
    slope = np.add.outer(np.linspace(0, 90, height), np.linspace(0, 60, width))
    return Image.fromarray((slope[..., None] + random.integers(0, 105, (height, width, 3))).astype(np.uint8))


def encoded(image, kind, orientation=None, **saving):
    if orientation:
        saving["exif"] = Image.Exif()
        saving["exif"][0x112] = orientation
    file = io.BytesIO()
    image.save(file, kind, **saving)
    return file.getvalue()


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def raw_png(samples, colour_type, interlaced=False, trailer=b""):
    """What Pillow cannot write: any colour type in 16 bits, and interlacing. `samples` is [H, W, C]."""
    adam7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    passes = [samples[y::down, x::across] for x, y, across, down in (adam7 if interlaced else [(0, 0, 1, 1)])]
    stored = samples.dtype.newbyteorder(">")
    rows = b"".join(b"\0" + row.astype(stored).tobytes() for each in passes if each.size for row in each)
    header = struct.pack(">IIBBBBB", *samples.shape[1::-1], 8 * samples.itemsize, colour_type, 0, 0, interlaced)
    chunks = png_chunk(b"IHDR", header) + png_chunk(b"IDAT", zlib.compress(rows)) + trailer + png_chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def variants(random, width, height):
    """The bytes of a file of each kind, by a name for it."""
    rgb = picture(random, width, height)
    alpha = Image.fromarray(random.integers(0, 256, (height, width), np.uint8))
    rgba, cmyk = (Image.merge(mode, [*rgb.split(), alpha]) for mode in ("RGBA", "CMYK"))
    deep = random.integers(0, 1 << 16, (height, width, 4), np.uint16)
    inset = Image.new("RGBA", rgb.size)  # Only its opaque part is stored, as a frame within the canvas.
    inset.paste(rgb.crop((0, 0, width // 2, height // 2)), (width // 3, height // 3))
    turn = Image.Exif()
    turn[0x112] = 6
    files = {
        "444.jpg": encoded(rgb, "JPEG", subsampling=0),
        "422.JPG": encoded(rgb, "JPEG", subsampling=1),
        "420.jpeg": encoded(rgb, "JPEG", subsampling=2),
        "progressive.jpg": encoded(rgb, "JPEG", progressive=True),
        "trailer.jpg": encoded(rgb, "JPEG") + b"a motion photo's video",
        "grey.jpg": encoded(rgb.convert("L"), "JPEG"),
        "cmyk.jpg": encoded(cmyk, "JPEG"),
        "misnamed.jpg": encoded(rgb, "PNG"),
        "grey.PNG": encoded(rgb.convert("L"), "PNG"),
        "bits.png": encoded(rgb.convert("1"), "PNG"),
        "alpha.png": encoded(rgba, "PNG"),
        "grey-alpha.png": encoded(rgba.convert("LA"), "PNG"),
        "palette.png": encoded(rgb.quantize(200), "PNG"),
        "palette-4.png": encoded(rgb.quantize(9), "PNG", bits=4, transparency=2),
        "keyed.png": encoded(rgb, "PNG", transparency=rgb.getpixel((0, 0))),
        "interlaced.png": raw_png(np.asarray(rgb), 2, interlaced=True),
        "16-rgb.png": raw_png(deep[..., :3], 2),
        "16-rgba.png": raw_png(deep, 6, interlaced=True),
        "16-grey-alpha.png": raw_png(deep[..., :2], 4),
        "late-exif.png": raw_png(np.asarray(rgb), 2, trailer=png_chunk(b"eXIf", turn.tobytes()[6:])),
        "lossy.webp": encoded(rgb, "WEBP", method=0),
        "alpha.webp": encoded(rgba, "WEBP", method=0),
        "lossless.webp": encoded(rgba, "WEBP", lossless=True, method=0, quality=0),
        "animated.webp": encoded(rgb, "WEBP", save_all=True, append_images=[ImageOps.invert(rgb)], method=0),
        "inset.webp": encoded(inset, "WEBP", save_all=True, append_images=[rgba], lossless=True, method=0, quality=0),
        "turned.png": encoded(rgb, "PNG", 8),
        "turned.webp": encoded(rgb, "WEBP", 5, method=0),
    }
    return files | {f"turned-{value}.jpg": encoded(rgb, "JPEG", value) for value in range(1, 10)}


def upright(path):
    with Image.open(path) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


def centre_crop(image, size, crop_pct, interpolation):
    """torchvision's Resize and CenterCrop, as [C, H, W] bytes."""
    side, shorter = int(size / crop_pct), min(image.size)
    width, height = (int(side * length / shorter) for length in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    resized = image.resize((width, height), getattr(Image.Resampling, interpolation.upper()))
    return np.atleast_3d(resized.crop((left, top, left + size, top + size))).transpose(2, 0, 1)


def save_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder
