"""The allowlist of XMP properties. A packet is parsed and built again, so nothing else in it reaches a result."""

from contextlib import suppress
from typing import Any
from xml.etree.ElementTree import Element, ParseError, SubElement, XMLPullParser, tostring

from PIL.ExifTags import GPS

from .exif import CAPTURE_TAG_NAMES
from .text_values import is_descriptive

type Properties = dict[str, Element]  # by prefixed name, such as "dc:creator"

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
# By prefix: the namespace, its descriptive names, and its private names. The fields of structures are listed too.
SCHEMAS = {
    "rdf": (RDF, "Alt Bag Seq li Description parseType resource value", ""),
    "xml": ("http://www.w3.org/XML/1998/namespace", "lang", ""),
    "dc": ("http://purl.org/dc/elements/1.1/", "creator rights title description subject", ""),
    "xmp": ("http://ns.adobe.com/xap/1.0/", "Rating Label CreateDate", ""),
    "xmpRights": ("http://ns.adobe.com/xap/1.0/rights/", "Marked UsageTerms WebStatement", ""),
    "cc": ("http://creativecommons.org/ns#", "license attributionName attributionURL", ""),
    "plus": ("http://ns.useplus.org/ldf/xmp/1.0/", "DataMining Licensor LicensorName LicensorURL", ""),
    "lr": ("http://ns.adobe.com/lightroom/1.0/", "hierarchicalSubject", ""),
    "photoshop": ("http://ns.adobe.com/photoshop/1.0/", "Credit Source Headline DateCreated", "City State Country"),
    "tiff": ("http://ns.adobe.com/tiff/1.0/", "Make Model", ""),
    "exif": ("http://ns.adobe.com/exif/1.0/", f"{CAPTURE_TAG_NAMES} Fired Mode", " ".join(GPS.__members__)),
    "exifEX": ("http://cipa.jp/exif/1.0/", "LensModel PhotographicSensitivity", "BodySerialNumber LensSerialNumber"),
    "aux": ("http://ns.adobe.com/exif/1.0/aux/", "Lens LensInfo", "SerialNumber LensSerialNumber"),
    "Iptc4xmpCore": (
        "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
        "AltTextAccessibility CreatorContactInfo CiEmailWork CiUrlWork",
        "Location CountryCode",
    ),
    "Iptc4xmpExt": (
        "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
        "DigitalSourceType",
        "LocationCreated LocationShown Sublocation City ProvinceState CountryName",
    ),
}
ARRAY_TYPES = {"creator": "Seq", "subject": "Bag", "rights": "Alt", "title": "Alt", "description": "Alt"}


def parse_xmp(packet: bytes | None, keep_private: bool) -> Properties:
    """Return the allowed properties of `packet`. Of malformed XML, it returns those before the error."""
    names = {
        f"{{{namespace}}}{name}": f"{prefix}:{name}"
        for prefix, (namespace, descriptive_names, private_names) in SCHEMAS.items()
        for name in descriptive_names.split() + private_names.split() * keep_private
    }
    parser: Any = XMLPullParser(["start"])
    root = Element("empty")
    with suppress(ParseError, ValueError, LookupError):  # the last two are raised for an unknown encoding
        parser.feed(packet or b"")
        root = next((element for _, element in parser.read_events() if element.tag == f"{{{RDF}}}RDF"), root)
    properties: Properties = {}
    for description in (_copy_allowed(element, names) for element in root.iterfind(f"{{{RDF}}}Description")):
        properties |= {name: make_property(name, [value]) for name, value in description.items()}
        properties |= {child.tag: child for child in description}
    return properties


def make_property(name: str, values: list[str]) -> Element:
    element = Element(name)
    if array_type := ARRAY_TYPES.get(name.removeprefix("dc:")):
        array = SubElement(element, f"rdf:{array_type}")
        for value in values:
            SubElement(array, "rdf:li", {"xml:lang": "x-default"} if array_type == "Alt" else {}).text = value
    else:
        element.text = values[0]
    return element


def get_values(element: Element) -> list[str]:
    """Return the items of a property, with a text in several languages as its default one."""
    values = list(element.itertext())
    return values[:1] if len(element) and element[0].tag == "rdf:Alt" else values


def serialize_xmp(properties: Properties) -> bytes | None:
    root = Element("x:xmpmeta", {"xmlns:x": "adobe:ns:meta/"})
    namespaces = {f"xmlns:{prefix}": schema[0] for prefix, schema in SCHEMAS.items() if prefix != "xml"}
    description = SubElement(SubElement(root, "rdf:RDF", namespaces), "rdf:Description", {"rdf:about": ""})
    description.extend(properties.values())
    packet = f'<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>{tostring(root, "unicode")}<?xpacket end="w"?>'
    return packet.encode() if properties else None


def _copy_allowed(element: Element, names: dict[str, str]) -> Element:
    attributes = {names[name]: value for name, value in element.items() if name in names and is_descriptive(value)}
    copy = Element(names[element.tag], attributes)
    copy.text = element.text if is_descriptive(element.text or "") else None
    children = (_copy_allowed(child, names) for child in element if child.tag in names)
    copy.extend(child for child in children if child.text or len(child) or child.attrib.keys() - {"xml:lang"})
    return copy
