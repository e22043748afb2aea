"""The XML of an OME-TIFF, which may describe a whole set of files."""

from xml.etree import ElementTree

from pmjump.io.formats.pixel_size import micrometres, pixel_width


def own_part(xml: str, file_name: str) -> str | None:
    """The XML without the planes that other files hold, or None if there are no such planes."""
    root = ElementTree.fromstring(xml)
    files = {(uuid.text, uuid.get("FileName")) for uuid in root.iterfind(".//{*}TiffData/{*}UUID")}
    if len(files) < 2:
        return None
    # The identifier still holds once a file is renamed.
    own = {file for file in files if root.get("UUID") in file} or {file for file in files if file_name in file}
    for image in root.findall("{*}Image"):
        for pixels in image.findall("{*}Pixels"):
            for planes in pixels.findall("{*}TiffData"):
                uuid = planes.find("{*}UUID")
                if uuid is not None and (uuid.text, uuid.get("FileName")) in own:
                    planes.remove(uuid)
                elif uuid is not None:
                    pixels.remove(planes)
        if image.find(".//{*}TiffData") is None:
            root.remove(image)
    return ElementTree.tostring(root, encoding="unicode")


def stated_widths(xml: str, columns: int) -> set[float | None]:
    """The pixel widths of the images that have this many columns and state one."""
    widths = set()
    for pixels in ElementTree.fromstring(xml).iterfind("{*}Image/{*}Pixels"):
        if pixels.get("SizeX") == str(columns) and "PhysicalSizeX" in pixels.attrib:
            across, down = (
                micrometres(float(pixels.get(f"PhysicalSize{axis}", 0)), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
                for axis in "XY"
            )
            widths.add(pixel_width(across, down))
    return widths
