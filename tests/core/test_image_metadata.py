"""Results keep descriptive metadata, and nothing private or untrue."""

import struct
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, IptcImagePlugin, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from tests.support.image_files import CAPTURE_TIME, KEYWORDS_XML, make_png_chunk, make_xmp, read_xmp_values, write_tiff
from unislider_core import SourceImage, UniSliderError, read_image, write_image

PIXELS = np.full((48, 64, 3), 100, np.uint8)
SOURCE_TYPES = "http://cv.iptc.org/newscodes/digitalsourcetype/"
MAIN_TAGS = {Base.Artist: "Ana", Base.ImageDescription: "A boat", Base.Make: "Canon", Base.Model: "R5"}
CAPTURE_TAGS = {
    Base.DateTimeOriginal: CAPTURE_TIME,
    Base.LensModel: "RF50mm",
    Base.ExposureTime: 0.125,
    Base.FNumber: 2.5,
    Base.ExposureBiasValue: -0.5,
    Base.ISOSpeedRatings: 400,
}
# A value with "PRIVATE" may be kept on request. One with "SECRET" is never kept.
CAMERA_EXIF = MAIN_TAGS | {
    Base.Rating: 4,
    Base.DocumentName: "SECRET.psd",
    Base.HostComputer: "SECRET",
    IFD.GPSInfo: {GPS.GPSLatitude: (51.0, 30.0, 0.0), GPS.GPSMapDatum: "PRIVATE datum"},
    IFD.Exif: CAPTURE_TAGS
    | {
        Base.BodySerialNumber: "PRIVATE body",
        Base.LensSerialNumber: "PRIVATE lens",
        Base.CameraOwnerName: "SECRET",
        Base.ImageUniqueID: "SECRET",
        Base.MakerNote: b"SECRET",
        Base.UserComment: b"ASCII\0\0\0SECRET",
        Base.ExifImageWidth: 6000,
    },
}
CAMERA_XMP = make_xmp(
    f"""{KEYWORDS_XML}<!-- SECRET -->
    <dc:rights><rdf:Alt><rdf:li xml:lang="x-default">© Zoë &amp; Co</rdf:li></rdf:Alt></dc:rights>
    <photoshop:TextLayers><rdf:Bag><rdf:li photoshop:LayerText="SECRET"/></rdf:Bag></photoshop:TextLayers>
    <xmpMM:Pantry><rdf:Bag><rdf:li><rdf:Description dc:title="SECRET"/></rdf:li></rdf:Bag></xmpMM:Pantry>
    <GImage:Data>SECRET</GImage:Data><photoshop:City>PRIVATE city</photoshop:City>""",
    f"""rdf:about="SECRET" aux:SerialNumber="PRIVATE serial" exif:GPSLatitude="PRIVATE latitude"
    aux:OwnerName="SECRET" exif:PixelXDimension="6000" hdrgm:Version="1.0" GCamera:MotionPhoto="1"
    dcterms:provenance="self#jumbf=c2pa" Iptc4xmpExt:DigitalSourceType="{SOURCE_TYPES}digitalCapture" """,
)
PRIVATE_VALUES = ("datum", "body", "lens", "city", "serial", "latitude", "street")


def make_iptc(*datasets):
    return b"".join(struct.pack(">3BH", 0x1C, 2, number, len(value)) + value for number, value in datasets)


def make_exif(tags):
    exif = Image.Exif()
    exif.update(tags)
    return exif.tobytes()


def write_camera_file(path):
    iptc = make_iptc((40, b"SECRET"), (92, b"PRIVATE street"), (110, b"Agency"))
    if path.suffix == ".tif":
        return write_tiff(path, PIXELS, CAMERA_EXIF | {700: CAMERA_XMP, 33723: iptc})
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", CAMERA_XMP)
    text.add_text("Raw profile type iptc", f"\niptc\n{len(iptc)}\n{iptc.hex()}\n")
    text.add_text("Comment", "SECRET")
    resource = b"Photoshop 3.0\x008BIM\4\4\0\0" + struct.pack(">I", len(iptc)) + iptc
    segment = b"\xff\xed" + struct.pack(">H", len(resource) + 2) + resource
    options = {"xmp": CAMERA_XMP, "extra": segment, "comment": "SECRET", "pnginfo": text}
    Image.fromarray(PIXELS).save(path, exif=make_exif(CAMERA_EXIF), **options)
    return path


def write_edited(path, image):
    write_image(path, replace(image, metadata=replace(image.metadata, is_edited=True)))
    return path


def read_file_text(path):
    """Return the bytes of a file as text, followed by the IPTC that a PNG stores in hexadecimal."""
    with Image.open(path) as image:
        iptc = bytes.fromhex(image.info.get("Raw profile type iptc", "").split("\n", 3)[-1])
    return (path.read_bytes() + iptc).decode("latin-1")


@pytest.fixture(params=["out.png", "out.tif", "out.jpg", "out.webp"])
def output_path(request, tmp_path):
    return tmp_path / request.param


@pytest.fixture(params=["a.jpg", "a.png", "a.tif"])
def source_path(request, tmp_path):
    return write_camera_file(tmp_path / request.param)


def test_descriptive_exif_is_kept(source_path, output_path):
    with Image.open(write_edited(output_path, read_image(source_path))) as image:
        exif = image.getexif()
        assert {tag: exif[tag] for tag in MAIN_TAGS} == MAIN_TAGS
        assert {tag: exif.get_ifd(IFD.Exif)[tag] for tag in CAPTURE_TAGS} == CAPTURE_TAGS


def test_descriptive_xmp_and_iptc_are_kept(source_path, output_path):
    write_edited(output_path, read_image(source_path))
    expected = {"dc:subject": ["harbour"], "dc:rights": ["© Zoë & Co"], "xmp:Rating": ["4"]}
    expected |= {"dc:creator": ["Ana"], "photoshop:Credit": ["Agency"]}
    assert {name: read_xmp_values(output_path, name) for name in expected} == expected


def test_private_metadata_is_dropped_by_default(source_path, output_path):
    text = read_file_text(write_edited(output_path, read_image(source_path)))
    assert "PRIVATE" not in text
    assert "SECRET" not in text
    with Image.open(output_path) as image:
        assert image.getexif().get_ifd(IFD.GPSInfo) == {}


def test_location_and_serial_numbers_are_kept_on_request(source_path, output_path):
    text = read_file_text(write_edited(output_path, read_image(source_path, keep_private_metadata=True)))
    assert [value for value in PRIVATE_VALUES if f"PRIVATE {value}" not in text] == []
    assert "SECRET" not in text
    with Image.open(output_path) as image:
        assert image.getexif().get_ifd(IFD.GPSInfo)[GPS.GPSLatitude] == (51, 30, 0)


def test_stale_claims_are_dropped(source_path, output_path):
    text = read_file_text(write_edited(output_path, read_image(source_path, keep_private_metadata=True)))
    claims = ("hdrgm", "MotionPhoto", "c2pa", "digitalCapture", "PixelXDimension")
    assert [claim for claim in claims if claim in text] == []
    with Image.open(output_path) as image:
        assert image.getexif().get_ifd(IFD.Exif).get(Base.ExifImageWidth, 64) == 64


def test_edited_image_without_metadata_declares_its_source_type(output_path):
    write_edited(output_path, SourceImage(torch.zeros(3, 8, 8)))
    expected = [f"{SOURCE_TYPES}compositeWithTrainedAlgorithmicMedia"]
    assert read_xmp_values(output_path, "Iptc4xmpExt:DigitalSourceType") == expected


def test_unedited_image_keeps_its_source_type(tmp_path, output_path):
    write_image(output_path, read_image(write_camera_file(tmp_path / "a.jpg")))
    assert read_xmp_values(output_path, "Iptc4xmpExt:DigitalSourceType") == [f"{SOURCE_TYPES}digitalCapture"]


def test_iptc_alone_reaches_every_format(tmp_path, output_path):
    iptc = make_iptc((25, b"boat"), (25, "café".encode("latin-1")), (55, b"20260504"), (120, b"<b>A & B\x0b"))
    write_image(output_path, read_image(write_tiff(tmp_path / "a.tif", PIXELS, {33723: iptc})))
    expected = {"dc:subject": ["boat", "café"], "photoshop:DateCreated": ["2026-05-04"], "dc:description": ["<b>A & B"]}
    assert {name: read_xmp_values(output_path, name) for name in expected} == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("byte_order", [b"II", b"MM"])
def test_iptc_stored_as_integers_is_kept(tmp_path, byte_order):
    """Photoshop declares the tag as LONG."""
    path = write_tiff(tmp_path / "a.tif", PIXELS, {33723: make_iptc((80, b"Studio9"))}, byte_order)
    entry_format = f"{'<' if byte_order == b'II' else '>'}HHI"
    before, entry, after = path.read_bytes().partition(struct.pack(entry_format, 33723, 7, 12))
    assert entry
    path.write_bytes(before + struct.pack(entry_format, 33723, 4, 3) + after)
    write_image(tmp_path / "out.png", read_image(path))
    assert read_xmp_values(tmp_path / "out.png", "dc:creator") == ["Studio9"]


@pytest.mark.parametrize("is_raw_profile", [False, True])
def test_png_metadata_after_the_image_data_is_kept(tmp_path, is_raw_profile):
    exif, xmp = make_exif({Base.Artist: "Ana"})[6:], make_xmp(KEYWORDS_XML)
    chunks = [(b"eXIf", exif), (b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp)]
    if is_raw_profile:  # as ImageMagick and GIMP write it
        blocks = {"exif": exif, "xmp": xmp}.items()
        chunks = [
            (b"tEXt", f"Raw profile type {key}\0\n{key}\n{len(data)}\n{data.hex()}\n}}".encode())
            for key, data in blocks
        ]
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    png = (tmp_path / "a.png").read_bytes()
    (tmp_path / "a.png").write_bytes(png[:-12] + b"".join(make_png_chunk(*chunk) for chunk in chunks) + png[-12:])
    write_image(tmp_path / "out.jpg", read_image(tmp_path / "a.png"))
    assert read_xmp_values(tmp_path / "out.jpg", "dc:creator") == ["Ana"]
    assert read_xmp_values(tmp_path / "out.jpg", "dc:subject") == ["harbour"]


@pytest.mark.parametrize("name", ["out.jpg", "out.tif"])
def test_iptc_records_are_filtered(source_path, name):
    with Image.open(write_edited(source_path.with_name(name), read_image(source_path))) as image:
        assert IptcImagePlugin.getiptcinfo(image) == {(2, 110): b"Agency"}


@pytest.mark.parametrize(
    "value",
    [
        'workflow:{"nodes": ["SECRET"]}',
        '{"shape": [64, 48], "name": "SECRET"}',
        "<?xml version='1.0'?><OME Name='SECRET'/>",
        r"C:\Users\SECRET\scan.tif",
        "Scanned to /Users/SECRET/scan.tif",
    ],
)
def test_program_data_and_paths_in_descriptive_fields_are_dropped(tmp_path, value):
    xmp = make_xmp(f"<dc:title><rdf:Alt><rdf:li><![CDATA[{value}]]></rdf:li></rdf:Alt></dc:title>")
    tags = {Base.Make: value, Base.ImageDescription: value, Base.XPTitle: value.encode("utf-16-le")}
    path = write_tiff(tmp_path / "a.tif", PIXELS, tags | {700: xmp, 33723: make_iptc((120, value.encode()))})
    write_image(tmp_path / "out.png", read_image(path, keep_private_metadata=True))
    assert "SECRET" not in read_file_text(tmp_path / "out.png").replace("\0", "")


@pytest.mark.parametrize("caption", ["See https://example.com/home/ana", "[Draft] 1/250 s, f/2", 'She said: "{hi}"'])
def test_caption_that_resembles_a_path_is_kept(tmp_path, caption):
    write_image(tmp_path / "out.png", read_image(write_tiff(tmp_path / "a.tif", PIXELS, {270: caption})))
    assert read_xmp_values(tmp_path / "out.png", "dc:description") == [caption]


@pytest.mark.parametrize(
    "xmp",
    [
        make_xmp(KEYWORDS_XML) + bytes(9),
        make_xmp(KEYWORDS_XML + "<undeclared:name/>"),
        make_xmp(KEYWORDS_XML).replace(b"dc:", b"other:").replace(b":dc=", b":other="),
        make_xmp(KEYWORDS_XML).decode().encode("utf-16"),
    ],
    ids=["padded", "malformed", "other prefix", "UTF-16"],
)
def test_unusual_xmp_keeps_its_keywords(tmp_path, xmp):
    write_image(tmp_path / "out.png", read_image(write_tiff(tmp_path / "a.tif", PIXELS, {700: xmp})))
    assert read_xmp_values(tmp_path / "out.png", "dc:subject") == ["harbour"]


def test_jpeg_rejects_metadata_that_it_would_lose(tmp_path):
    image = read_image(write_tiff(tmp_path / "a.tif", PIXELS, {Base.ImageDescription: "word " * 20_000}))
    with pytest.raises(UniSliderError, match="past jpeg's limit"):
        write_image(tmp_path / "out.jpg", image)
