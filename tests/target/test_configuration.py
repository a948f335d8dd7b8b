import configparser

import pytest

from npu_alloc import InputError, load_target
from npu_alloc.target.accelerators import ACCELERATORS
from npu_alloc.target.memory import Area, Timing
from tests.support.models import bottleneck, planned

BOARD = """\
[System_Config.Board]
core_clock=400e6
axi0_port=Sram
axi1_port=Dram
Dram_clock_scale=0.5
Dram_burst_length=64

[Memory_Mode.Base]
const_mem_area=Axi1
arena_mem_area=Axi1
cache_mem_area=Axi0
arena_cache_size=1024

[Memory_Mode.Mine]
inherit=Memory_Mode.Base
arena_cache_size=4096
"""


@pytest.fixture
def ini(tmp_path):
    def write(text, name="board.ini", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def areas(target):
    return target.const_area.value, target.arena_area.value, target.arena_cache_size


@pytest.mark.parametrize("name", ACCELERATORS)
def test_every_accelerator_has_velas_defaults(name):
    expected = ("OffChipFlash", "Sram", None) if "u55" in name else ("Dram", "Dram", 384 * 1024)
    assert areas(load_target(name.upper())) == expected
    assert planned(bottleneck(), name).memory["Sram"].exact


def test_the_built_in_file_needs_no_vela():
    target = load_target(
        "ethos-u55-128",
        config="Arm/vela.ini",
        system_config="Ethos_U65_High_End",
        memory_mode="Dedicated_Sram_512KB",
    )
    assert areas(target) == ("Dram", "Dram", 524288)
    assert target.core_clock_hz == 1e9
    assert target.timing[Area.DRAM] == Timing(0.234375, 1, 128, 500, 250, 24, 12)


def test_sram_only_lists_constants_as_on_chip_flash():
    result = planned(bottleneck(), load_target(memory_mode="Sram_Only"))
    assert list(result.memory) == ["Sram", "OnChipFlash"]
    assert "Constants lie in SRAM" in result.notes[0]


@pytest.mark.parametrize(
    ("name", "arena_port", "is_dedicated"),
    [
        ("Shared_Sram", "Axi1", True),
        ("Dedicated_Sram", "Axi0", False),
        ("Sram_Only", "Axi0", False),
    ],
)
def test_a_mode_is_classified_by_its_ports_not_its_name(ini, name, arena_port, is_dedicated):
    text = BOARD.replace("Mine", name) + f"arena_mem_area={arena_port}"
    result = planned(bottleneck(), load_target(config=ini(text), memory_mode=name))
    assert list(result.memory["Sram"].types) == ["Scratch_fast" if is_dedicated else "Scratch"]
    assert (result.memory["Sram"].used <= 4096) == is_dedicated
    assert list(result.memory) == ["Sram", "Dram"]


def test_later_files_inherit_from_and_override_earlier_ones(ini):
    first = ini("[Memory_Mode.Mine]\ninherit=Memory_Mode.Shared_Sram\narena_cache_size=1")
    second = ini("[Memory_Mode.Mine]\narena_cache_size=2", "second.ini")
    files = {"config": ["Arm/vela.ini", first, first, second], "memory_mode": "Mine"}
    assert areas(load_target(**files)) == ("OffChipFlash", "Sram", 2)
    assert load_target(**files, arena_cache_size="1K").arena_cache_size == 1024


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (BOARD, "utf-8-sig"),
        (BOARD, "utf-16"),
        (BOARD, "utf-16-le"),
        ("\xef\xbb\xbf; 2 \xb5s\n" + BOARD, "latin-1"),
        (BOARD.replace("4096", "4096 ; arena_cache_size=8192, and 1K = 1024"), "utf-8"),
        ("Our board: revision 2\n-----\n" + BOARD, "utf-8"),
        ("; caf\xe9\n" + BOARD, "latin-1"),
        (BOARD.replace("\n", " \r\n"), "utf-8"),
        (BOARD.replace("\n", " ; why\n  ").replace("=", " = "), "utf-8"),
        (BOARD.replace("4096", "0x1000").replace("=", ": ").replace("axi", "AXI"), "utf-8"),
        (BOARD.replace("Sram", "SRAM") + "vendor_option=1", "utf-8"),
        ("\n\n".join(reversed(BOARD.split("\n\n"))), "utf-8"),
    ],
)
def test_files_as_people_save_them(ini, text, encoding):
    expected = load_target(config=ini(BOARD), memory_mode="Mine")
    assert areas(expected) == ("Dram", "Dram", 4096)
    assert load_target(config=ini(text, encoding=encoding), memory_mode="Mine") == expected


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Mode.Base\n", "Mode.Bass\n", "Did you mean Memory_Mode.Base"),
        ("Base]\n", "Base]\ninherit=Memory_Mode.Mine\n", "cycle"),
        ("=4096", "=lots", "arena_cache_size: 'lots' is not a size"),
        ("=4096", "=1\narena_cache_size=2", "line 17 repeats the key"),
        ("arena_cache_size=4096", "arena_cach_size=4096", "Did you mean arena_cache_size"),
        ("arena_cache_size=4096", "cache_size=4096", "Did you mean arena_cache_size"),
        ("arena_cache_size=4096", "arena-size=4096", "Did you mean arena_cache_size"),
        ("core_clock=", "clock=", "Did you mean core_clock"),
        ("Dram\nDram_clock", "OffChipFlash\nFlash_clock", "Did you mean OffChipFlash_clock_scale"),
        ("Base\narena_cache", "Base; arena_cache", "line 15 has the key arena_cache_size after"),
        ("Mine]\n", "Mine] ", "line 14 has a key after its"),
        ("=4096", "=4096\n[memory_mode.mine]\narena_cache_size=1", "in two spellings"),
        ("=64", "=" + "9" * 30, r"Dram_burst_length: 1e\+30 is beyond any hardware"),
        ("=0.5", "=1e-300", "Dram_clock_scale: 1e-300 is beyond any hardware"),
        ("=400e6", "=1e300", r"core_clock: 1e\+300 is beyond any hardware"),
        ("=400e6", "=fast", "core_clock: 'fast' is not a number"),
        ("axi1_port=Dram", "axi1_port=Flash", "unknown memory area 'Flash'"),
        ("axi1_port=Dram", "axi1_port=OffChipFlash", "arena in OffChipFlash"),
        ("cache_mem_area=Axi0", "cache_mem_area=Axi1", "cache in Dram"),
        ("const_mem_area=Axi1", "const_mem_area=Axi0", "constants in Sram"),
        ("core_clock=", "core_clock ", "line 2 is not key=value"),
        ("[System", "core_clock=1\n[System", "line 1 comes before"),
        ("[System", "System", "line 1 comes before"),
        ("Mine", "Mime", "Did you mean Mime"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(ini, old, new, cause):
    with pytest.raises(InputError, match=cause) as caught:
        load_target(config=ini(BOARD.replace(old, new)), memory_mode="Mine")
    assert "board.ini" in str(caught.value)


def test_an_ambiguous_choice_of_section_is_refused(ini):
    with pytest.raises(InputError, match="--memory-mode with one of: Base, Mine"):
        load_target(config=ini(BOARD))


def test_every_section_of_a_vendors_file_loads(vendor_config):
    parser = configparser.ConfigParser()
    parser.read(vendor_config)
    systems, modes = (
        [title.split(".")[1] for title in parser.sections() if title.startswith(kind)]
        for kind in ("System_Config", "Memory_Mode")
    )
    assert systems and modes
    for system, mode in ((system, mode) for system in systems for mode in modes):
        arguments = {"config": vendor_config, "system_config": system, "memory_mode": mode}
        keys = parser[f"System_Config.{system}"]
        if mode.startswith("Dedicated") and keys["axi1_port"] != "Dram":
            with pytest.raises(InputError, match="must be in Sram or Dram"):
                load_target(**arguments)
        else:
            assert load_target(**arguments).core_clock_hz == float(keys["core_clock"])
