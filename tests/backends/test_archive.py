"""A ZIP that is appended to a model stays a sound one in the file that is written."""

import io
import shutil
import struct
import subprocess
import zipfile
from dataclasses import replace

import pytest

from npu_alloc import compile_model, plan
from tests.support.models import bottleneck
from tflite_frontend import read_model, write_model
from tflite_frontend.model.trailer import appended_archive

FILES = {"labels.txt": b"cat\ndog\n" * 99, "é/more.txt": b"bird"}
BARE = write_model(bottleneck(6, 8))


def zipped(start=b"", is_wide=False):
    """With `is_wide` it has the records of ZIP64."""
    file = io.BytesIO(start)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1 if is_wide else 9)
        with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.comment = b"of a test"
            for name, data in FILES.items():
                archive.writestr(zipfile.ZipInfo(name), data)
    return file.getvalue()


SOURCES = {"added": zipped(BARE), "joined": BARE + zipped(), "wide": zipped(BARE, is_wide=True)}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
def test_the_written_file_has_the_archive_and_counts_it(verified, tmp_path, source, target):
    compiled = compile_model(result := plan(SOURCES[source], target))
    size = len(appended_archive(SOURCES[source]))
    assert compiled.data == zipped(compiled.data[:-size], source == "wide")
    assert compiled.plan.memory["OffChipFlash"].used == len(compiled.data)
    assert verified(result).inexact == ()
    if shutil.which("unzip"):
        (tmp_path / "out").write_bytes(compiled.data)
        unzip = subprocess.run(["unzip", "-p", tmp_path / "out"], capture_output=True)
        assert (unzip.returncode, unzip.stdout, unzip.stderr) == (0, b"".join(FILES.values()), b"")


@pytest.mark.parametrize("source", SOURCES)
def test_the_archive_comes_off_as_a_file_by_itself(source):
    assert appended_archive(SOURCES[source]) == zipped(is_wide=source == "wide")


def test_a_model_that_is_read_and_written_keeps_it():
    assert write_model(read_model(SOURCES["joined"])) == zipped(write_model(read_model(BARE)))


def test_what_is_no_appended_archive_is_not_taken_for_one():
    holding = write_model(replace(bottleneck(6, 8), metadata=(("labels", zipped()),)))
    damaged = bytearray(SOURCES["added"])
    struct.pack_into("<I", damaged, damaged.rindex(b"PK\x05\x06") + 16, 1 << 30)
    assert zipfile.is_zipfile(io.BytesIO(holding))
    for file in b"", BARE, BARE + b"more", SOURCES["added"][:-20], holding, bytes(damaged):
        assert appended_archive(file) == b""


@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
def test_the_estimate_of_flash_grows_by_the_size_of_the_archive(target):
    bare, full = (plan(file, target).memory for file in (BARE, SOURCES["added"]))
    assert full["OffChipFlash"].used - bare["OffChipFlash"].used == len(zipped())
    assert full["Sram"] == bare["Sram"]
