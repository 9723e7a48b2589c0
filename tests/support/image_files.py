"""Image files as other programs write them, built and read without the code under test."""

import io
import struct
import zlib
from xml.etree import ElementTree

import av
import numpy as np
from PIL import ExifTags, Image, ImageCms, TiffImagePlugin

# Published RGB to XYZ (D50) matrices.
PROPHOTO_TO_XYZ = np.array([[0.7976749, 0.1351917, 0.0313534], [0.2880402, 0.7118741, 0.0000857], [0, 0, 0.82521]])
SRGB_TO_XYZ = np.array(
    [[0.4360747, 0.3850649, 0.1430804], [0.2225045, 0.7168786, 0.0606169], [0.0139322, 0.0971045, 0.7141733]]
)
COPYRIGHT = "© 2026 Zoë 写真"
IPTC = b"\x1c\x02\x50\x00\x07Studio9"
CAPTURE_TIME = "2026:05:04 03:02:01"
XMP_NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpMM": "http://ns.adobe.com/xap/1.0/mm/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "aux": "http://ns.adobe.com/exif/1.0/aux/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "GImage": "http://ns.google.com/photos/1.0/image/",
    "GCamera": "http://ns.google.com/photos/1.0/camera/",
    "hdrgm": "http://ns.adobe.com/hdr-gain-map/1.0/",
    "dcterms": "http://purl.org/dc/terms/",
}
KEYWORDS_XML = "<dc:subject><rdf:Bag><rdf:li>harbour</rdf:li></rdf:Bag></dc:subject>"


def make_xmp(properties="", attributes=""):
    namespaces = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in XMP_NAMESPACES.items())
    description = f"<rdf:Description {attributes}>{properties}</rdf:Description>"
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {namespaces}>{description}</rdf:RDF></x:xmpmeta>'.encode()


def read_xmp_values(path, name):
    """Return the texts of the XMP property `name`, such as "dc:subject"."""
    with Image.open(path) as image:
        elements = ElementTree.fromstring(image.info["xmp"]).iterfind(f".//{name}", XMP_NAMESPACES)
    return [text for element in elements for text in element.itertext()]


def make_icc_profile(tags, colour_space=b"RGB ", device_class=b"mntr", connection_space=b"XYZ "):
    tags = {b"wtpt": b"XYZ \0\0\0\0" + struct.pack(">3i", 63190, 65536, 54061), **tags}
    data_offset = 132 + 12 * len(tags)
    table = struct.pack(">I", len(tags))
    data = b""
    for name, tag in tags.items():
        table += struct.pack(">4sII", name, data_offset + len(data), len(tag))
        data += tag + bytes(-len(tag) % 4)
    header = struct.pack(
        ">I4xI4s4s4s12x4s", data_offset + len(data), 0x2100000, device_class, colour_space, connection_space, b"acsp"
    )
    return (header.ljust(68, b"\0") + tags[b"wtpt"][8:]).ljust(128, b"\0") + table + data


def make_gamma_curve(gamma):
    return b"curv" + struct.pack(">4xIH", 1, round(256 * gamma))


def make_matrix_profile(to_xyz, curve):
    colorants = [b"XYZ \0\0\0\0" + (column * 65536).round().astype(">i4").tobytes() for column in to_xyz.T]
    curves = dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve)
    return make_icc_profile(dict(zip((b"rXYZ", b"gXYZ", b"bXYZ"), colorants, strict=True)) | curves)


PROPHOTO_PROFILE = make_matrix_profile(PROPHOTO_TO_XYZ, make_gamma_curve(1.8))


def convert_to_srgb(pixels, profile, mode="RGB"):
    """Convert 8-bit `pixels` with LittleCMS, as a colour-managed viewer does."""
    image = Image.frombytes(mode, pixels.shape[1::-1], pixels.tobytes())
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    flags = ImageCms.Flags.NOOPTIMIZE
    return np.array(
        ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB", flags=flags)
    )


def write_tiff(path, samples, tags, byte_order=b"II"):
    """Write uncompressed RGB `samples` [H, W, C] of any depth, which Pillow cannot do."""
    height, width, channel_count = samples.shape
    directory = TiffImagePlugin.ImageFileDirectory_v2(prefix=byte_order)
    directory.update({256: width, 257: height, 258: (8 * samples.itemsize,) * channel_count, 259: 1, 262: 2, 273: 0})
    directory[339] = ({"u": 1, "i": 2, "f": 3}[samples.dtype.kind],) * channel_count
    directory.update({277: channel_count, 278: height, 279: samples.nbytes, **tags})
    with path.open("wb") as file:
        directory.save(file)
        file.write(samples.tobytes())
    return path


def write_master(path, samples):
    """Write a ProPhoto TIFF with 300 DPI, a copyright, a capture time, XMP and IPTC."""
    xmp = make_xmp(KEYWORDS_XML)
    tags = {34675: PROPHOTO_PROFILE, 282: 300, 283: 300, 296: 2, 33432: COPYRIGHT.encode(), 700: xmp, 33723: IPTC}
    return write_tiff(path, samples, tags | {ExifTags.IFD.Exif: {ExifTags.Base.DateTimeOriginal: CAPTURE_TIME}})


def make_master_samples(height=48, width=64):
    """Return smooth, saturated 16-bit samples, partly outside sRGB, with noise in the low bits."""
    y, x = np.mgrid[:height, :width] / np.array([height, width])[:, None, None]
    colours = np.stack([0.15 + 0.6 * x, 0.75 - 0.6 * y, 0.4 + 0.3 * np.sin(6 * x + 4 * y)], axis=-1)
    return (65535 * colours + np.random.default_rng(0).integers(0, 200, colours.shape)).astype(np.uint16)


def read_16_bit_samples(path):
    """Decode a 16-bit RGB PNG or TIFF with FFmpeg."""
    with av.open(str(path)) as container:
        frame = next(container.decode(video=0))
        assert frame.format.name.startswith("rgb48")
        return frame.to_ndarray(format="rgb48le")


def read_copyright(path):
    with Image.open(path) as image:
        return image.getexif()[ExifTags.Base.Copyright].encode("latin-1").decode()


def make_png_chunk(chunk_type, data=b""):
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))


def insert_png_chunk(path, chunk_type, data):
    png = path.read_bytes()
    path.write_bytes(png[:33] + make_png_chunk(chunk_type, data) + png[33:])


def write_png_with_false_size(path, width, height):
    """Write a small PNG whose header declares `width` and `height`."""
    Image.new("RGB", (8, 8)).save(path)
    png = path.read_bytes()
    path.write_bytes(png[:8] + make_png_chunk(b"IHDR", struct.pack(">II", width, height) + png[24:29]) + png[33:])
