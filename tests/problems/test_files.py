"""These tests cover what is read from a CSV file, what is refused, and what is written."""

import codecs
import csv
import io
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_alloc import (
    Buffer,
    InputError,
    Interval,
    Overlap,
    Problem,
    Tie,
    Window,
    allocate,
    read_problem,
    write_problem,
)
from npu_alloc.problems.reading import read_sheet, with_solution
from npu_alloc.problems.writing import csv_text
from tests.support.problems import buffer, problems

HEADER = "id,lower,upper,size"
PLAIN = f"{HEADER}\na,0,2,1024\nb,1,3,16\n"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("problems") / "problem.csv"


@pytest.fixture(scope="module")
def read(path):
    def read(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_problem(path)

    return read


def test_every_column_is_read(read):
    problem = read(
        f"{HEADER},alignment,hint,gaps,offset,overlaps,tie,content,blocked,colour\n"
        "a,0,12,64,16,-1,2-4 4-6@8:24,32,,,,0,red\n"
        "the b,1,3,8,,40,,,a@-8:0 a@56:60,,,,\n"
        "c,3,4,8,,,,,the b@0:0,the b@-16,7\n"
        "vectors,0,1,16,,,,0,,,,1\n"
    )
    window = Window(Interval(4, 6), Interval(8, 24))
    assert problem == Problem(
        (
            Buffer("a", 64, (Interval(0, 2), Interval(4, 12)), 16, 32, windows=(window,)),
            Buffer("the b", 8, (Interval(1, 3),)),
            Buffer("c", 8, (Interval(3, 4),), content=7),
        ),
        (Overlap(1, 0, -8, 0), Overlap(1, 0, 56, 60), Overlap(2, 1, 0, 0)),
        (Interval(0, 16),),
        ties=(Tie(2, 1, -16),),
    )


def test_an_end_is_inclusive_and_so_are_its_gaps(read):
    inclusive = read("buffer_id,begin,end,size,gaps\na,0,9,4,2-2 5-6@0:1\nb,3,3,1\n")
    assert inclusive == read(f"{HEADER},gaps\na,0,10,4,2-3 5-7@0:1\nb,3,4,1\n")


@pytest.mark.parametrize(
    "text",
    [
        "size,buffer,upper,start\n1024,a,2,0\n16,b,3,1",
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace(HEADER, "ID,Lower,UPPER,Size"),
        PLAIN.replace(HEADER, '"id","lower","upper","size"').replace("a,0", '"a","0"'),
        PLAIN.replace("1024", "0x400").replace("16", "16.0"),
        PLAIN.replace("1024", "1KiB").replace("16", "1.600000000000000000e+01"),
        PLAIN.replace("\n", ",,\n\n,,,\n"),
        f"Buffers of a model, by size\n\n{PLAIN}",
        f"sep=,\n# made by hand\n{PLAIN}# the end\n",
        f'{HEADER}\na,0,2,1024 # big, early\n#c,is,left,out\n# c,1,2,3\n#,"\nb,1,3,16,# x\n',
        pytest.param("# Licence\n\n" * 100 + PLAIN, id="long comment"),
        f"#,{HEADER}\n0,a,0,2,1024\n1,b,1,3,16\n",
        f",{HEADER}\n0,a,0,2,1024\n1,b,1,3,16\n",
        'id,"shape (h,w)",op #,lower,upper,size,n # in all\na,"4,4",1,0,2,1024,7\nb,,2,1,3,16,7',
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.encode("utf-16"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, text):
    assert read(text) == read(PLAIN)


def test_a_comment_that_describes_the_header_is_not_taken_for_it(read):
    assert read(f"# columns: name, id, lower, upper, size\n{PLAIN}") == read(PLAIN)


@pytest.mark.parametrize(("heading", "rest"), [("", "500"), ("note", "000")])
def test_a_number_that_spills_into_an_unused_column_is_refused(read, heading, rest):
    with pytest.raises(InputError, match=f"line 2: 3,{rest} may be one number"):
        read(f"{HEADER},{heading}\na,0,2,3,{rest}\n")
    assert read(f"{HEADER},layer\na,0,2,3,500\n") == read(f"{HEADER}\na,0,2,3\n")


def test_an_id_is_any_text(read):
    problem = read(f'{HEADER}\n"# 0",0,1,1\n#1,0,1,1\nadd #2,0,1,1\n"a,b",0,1,1\n\u00e9,0,1,1\n')
    assert [own.name for own in problem.buffers] == ["# 0", "#1", "add #2", "a,b", "\u00e9"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        (b"TFL3\0\0\0", "not a text file"),
        (f"# alignment,{HEADER}\n16,a,0,1,4\n", "there is no header"),
        ("a,0,1,4\n", "there is no header"),
        ("id,lower,upper,sise\n", r"no column 'size' \(is that 'sise'\?\)"),
        (f"{HEADER},end\n", "'upper' and 'end' say the same"),
        (f"{HEADER},size\n", "'size' and 'size' say the same"),
        (f"{PLAIN}a,0,1,1\n", "line 4: the id 'a' is on line 2 too"),
        (f"{HEADER},escaped\n'a,0,1,1,1\na,0,1,1,0\n", "line 3: the id 'a' is on line 2 too"),
        (f"{HEADER},escaped\n%FF,0,1,1,1\n", "line 2: .* not UTF-8"),
        (f"{HEADER}\na,0,1\n", "line 2: size is empty"),
        (f"{HEADER}\na,0,1,1,024\n", "5 cells, and the header 4"),
        (f'{HEADER}\n"a,0,1,1\nb,0,1,1\n', "line 2: .*quotation marks"),
        (f"{HEADER}\na,0,1,1E+09\n", "may be rounded"),
        *((f"{HEADER}\na,0,1,{n}\n", "whole number") for n in ("NaN", "inf", "1e-999999999")),
        (f"{HEADER}\na,0,1,1.55e1\n", "Give a whole number"),
        (f"{HEADER},alignment\na,0,1,1,#REF!\n", "alignment is '#REF!'"),
        ("id;lower;upper;size\na;0;1;1.000\n", "size is '1.000'"),
        (f"{HEADER}\na,0,1,-1\n", "the size is -1"),
        (f"{HEADER}\na,-1,1,1\n", "starts at -1"),
        (f"{HEADER}\na,3,3,1\n", "upper is exclusive"),
        (f"{HEADER}\na,3,2,1\n", "earlier time first"),
        (f"{HEADER}\na,0,{1 << 63},1\n", "64 bits"),
        (f"{HEADER}\na,0,1,{1 << 63}\n", "2\\^62"),
        (f"{HEADER},alignment\na,0,1,1,0\n", "the alignment is 0"),
        (f"{HEADER},alignment,offset\na,0,1,1,4,2\n", "a multiple of 4"),
        (f"{HEADER},offset\na,0,1,4,0\nb,0,1,4,3\n", "'b' .* meets 'a'"),
        (f"{HEADER},gaps\na,0,5,4,1..2\n", "Write it like 5-9"),
        (f"{HEADER},gaps\na,0,5,4,3-2\n", "runs backwards"),
        (f"{HEADER},gaps\na,0,5,4,1-3 2-4\n", "meets another"),
        (f"{HEADER},gaps\na,0,5,4,4-6\n", "leaves the buffer's life"),
        (f"{HEADER},gaps\na,0,5,4,1-2@0:5\n", "Narrow the window"),
        (f"{HEADER},overlaps\na,0,5,4,b\n", "Write it like input@"),
        (f"{HEADER},overlaps\na,0,5,4,b@0:0\n", "no buffer has the id 'b'"),
        (f"{HEADER},overlaps\na,0,5,4,a@0:0\n", "names itself"),
        (f"{HEADER},tie\na,0,5,4,b@8\nb,0,5,4,a@-8\n", "chain of ties"),
        (f"{HEADER},tie\na,0,5,4,b@2\nb,0,5,4\n", "'a' .* meets 'b'"),
        (f"{HEADER},content\na,0,5,4,1\nb,0,5,5,1\n", "differ in size"),
        (f"{HEADER},blocked\na,0,5,4,1\n", "has no offset"),
        (f"{HEADER},blocked,offset\na,0,1,4,1,0\nb,7,8,1,0,3\n", "blocked range"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(read, path, text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(text)
    assert str(refusal.value).startswith(str(path)) and "\n" not in str(refusal.value)


@given(st.lists(st.text('01-@:" #,;x\n.', max_size=6), min_size=1, max_size=12))
def test_any_row_is_placed_or_refused(read, cells):
    try:
        problem = read(f"{HEADER},gaps,offset,overlaps,tie\n1,0,9,8\n0,0,{','.join(cells)}")
    except InputError:
        return
    assert allocate(problem).size >= 8


@given(problems())
def test_a_problem_and_its_solution_come_back_as_they_were_written(read, path, problem):
    write_problem(problem, path)
    again = read_problem(path)
    assert replace(again, overlaps=()) == replace(problem, overlaps=())
    assert sorted(map(repr, again.overlaps)) == sorted(map(repr, problem.overlaps))
    offsets = allocate(problem, max_iterations=0).offsets
    assert allocate(read(csv_text(read_sheet(path), offsets))).offsets == offsets


def test_a_solution_has_minimallocs_columns_in_its_order(read, path):
    read("gaps,hint,size,end,start,id,alignment,note\n0-1 4-5@0:2,8,4,9,0,b,,x\n,-1,2,3,3,a,2\n")
    assert csv_text(read_sheet(path), (0, 4)) == (
        f"{HEADER},alignment,hint,gaps,offset\nb,0,10,4,1,8,0-2 4-6@0:2,0\na,3,4,2,2,-1,,4\n"
    )
    read(f"{HEADER},alignment,hint,gaps\na,0,1,4,1,-1,\n")
    assert csv_text(read_sheet(path), (0,)) == f"{HEADER},offset\na,0,1,4,0\n"


def named(*names, **rest):
    return Problem(tuple(replace(buffer(1, 0, 1), name=name) for name in names), **rest)


def formulas(text):
    """Return the cells that a spreadsheet would run, whether it parts them at commas or
    semicolons."""
    readers = (csv.reader(io.StringIO(text), delimiter=delimiter) for delimiter in ",;\t")
    cells = (cell for reader in readers for row in reader for cell in row)
    return [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@\t\r"))]


_PIECES = [*"=+-@#',;\"% \t\r\n\0a1é\ufeff\u2028\xa0\udc80\U0001f9e0", "@1:2", "@-3", "%41", "# "]
NAMES = st.lists(st.sampled_from(_PIECES), max_size=5).map("".join) | st.text(max_size=4)


@settings(max_examples=4 * settings().max_examples)
@given(st.lists(NAMES, min_size=4, max_size=4, unique=True))
def test_any_names_stay_text_and_come_back_whole(path, names):
    overlaps = Overlap(0, 1, 0, 0), Overlap(0, 2, -1, 0)
    problem = named(*names, overlaps=overlaps, ties=(Tie(3, 2, 8),))
    write_problem(problem, path)
    text, sheet = path.read_text("utf-8"), read_sheet(path)
    assert sheet.problem == problem and formulas(text) == []
    assert len({line.count(",") for line in text.splitlines()}) == 1 and '"' not in text

    solution, offsets = path.with_name("solution.csv"), (0, 0, 1, 9)
    solution.write_text(text := csv_text(sheet, offsets), "utf-8")
    assert formulas(text) == [] and read_problem(solution) == with_solution(sheet, solution).problem
    solved = read_problem(solution).buffers
    assert [(b.name, b.fixed_offset) for b in solved] == list(zip(names, offsets, strict=True))


def test_only_names_that_need_it_are_escaped(path):
    write_problem(named("weights of a;b #1", "it's 5% é", "'=1"), path)
    assert (
        path.read_text("utf-8")
        == f"{HEADER}\nweights of a;b #1,0,1,1\nit's 5% é,0,1,1\n'=1,0,1,1\n"
    )
    write_problem(named("a b", "=1+1", "'=1+1", "a,b\n", "5%", ""), path)
    assert path.read_text() == (
        f"{HEADER},escaped\na b,0,1,1,0\n'=1+1,0,1,1,1\n''=1+1,0,1,1,1\n"
        "a%2Cb%0A,0,1,1,1\n5%25,0,1,1,1\n',0,1,1,1\n"
    )


def test_an_id_that_is_not_marked_as_escaped_is_the_name_itself(read, path):
    """Release 0.1.0 wrote these."""
    text = f"{HEADER},tie,offset\n'=1,0,1,1,,0\na%20b,0,1,1,'=1@1,1\n\"c,d\",0,1,1,,2\n"
    assert [own.name for own in read(text).buffers] == ["'=1", "a%20b", "c,d"]
    assert csv_text(read_sheet(path), (0, 1, 2)) == text


def test_the_solution_of_a_problem_with_formulas_has_none_and_either_spelling_is_checked(
    read, path
):
    problem = read(f'{HEADER},overlaps\n=1,0,1,1\n\'=1,0,1,1,=1@0:0\n"# a,b",0,1,1\n')
    sheet, solution = read_sheet(path), path.with_name("solution.csv")
    ours = csv_text(sheet, (4, 5, 6))
    assert formulas(ours) == []
    for text in ours, 'id,offset\n=1,4\n\'=1,5\n"# a,b",6\n':
        solution.write_text(text)
        assert [b.fixed_offset for b in with_solution(sheet, solution).problem.buffers] == [4, 5, 6]
    assert [b.name for b in read(ours).buffers] == [b.name for b in problem.buffers]


def test_a_name_that_is_used_again_gets_a_suffix(path):
    write_problem(named("a", "a", "a~2", "blocked", blocked=(Interval(0, 1),)), path)
    ids = [line.split(",")[0] for line in path.read_text().splitlines()[1:]]
    assert ids == ["a", "a~3", "a~2", "blocked", "blocked~2"]
