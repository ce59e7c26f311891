"""The parts of an .xlsx archive: what openpyxl cannot read or does not report."""

import io
import re
import zipfile

_STRICT_NAMESPACE = re.compile(rb"""(=\s*["'])http://purl\.oclc\.org/ooxml/(\w+)/""")


def convert_strict_workbook(file: io.BytesIO) -> io.BytesIO:
    """Return `file` with Transitional namespaces; openpyxl does not know the Strict ones."""
    archive = zipfile.ZipFile(file)
    if not _STRICT_NAMESPACE.search(archive.read("_rels/.rels")):
        return file
    converted, replacement = io.BytesIO(), rb"\1http://schemas.openxmlformats.org/\2/2006/"
    with zipfile.ZipFile(converted, "w") as output:
        for member in archive.infolist():
            output.writestr(
                member.filename, _STRICT_NAMESPACE.sub(replacement, archive.read(member))
            )
    return converted


def has_formulas(file: io.BytesIO) -> bool:
    return _search_parts(file, "sheet", rb"f>(?<=[/:]f>)")


def requests_recalculation(file: io.BytesIO) -> bool:
    """Whether fullCalcOnLoad is set. openpyxl reports true when the attribute is absent."""
    return _search_parts(file, "workbook", rb"""fullCalcOnLoad=["'](1|true)""")


def _search_parts(file: io.BytesIO, name_fragment: str, pattern: bytes) -> bool:
    archive = zipfile.ZipFile(file)
    members = (member for member in archive.infolist() if name_fragment in member.filename)
    return any(re.search(pattern, archive.read(member)) for member in members)
