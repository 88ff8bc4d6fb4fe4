"""Id columns of a CSV."""

import numpy as np
import pytest

from dtrain.data.ids import fold, id_of
from dtrain.data.read_options import ReadOptions
from dtrain.data.store import open_like, open_store
from dtrain.errors import InputError

ROWS = [("16777217", "0.5", "a.b", "1"), ("16777216", "1.5", "c, d", "0"), ("7", "2", "", "1")]
IDS = [[2**24 + 1, id_of("a.b")], [2**24, id_of("c, d")], [7, id_of("")]]
NAMES = ReadOptions(id_column=("site", "user"), label_column=("clicked",))


def opened(folder, text, options=NAMES, like=None):
    (path := folder / f"{abs(hash(text))}.csv").write_text(text)
    return open_like(str(path), like.info) if like else open_store("", str(path), options)


def table(columns=(0, 1, 2, 3), separator=",", header=True):
    rows = [("user", "price", "site", "clicked")] * header + ROWS
    cells = [[f'"{row[c]}"' if "," in row[c] else row[c] for c in columns] for row in rows]
    return "".join(separator.join(row) + "\n" for row in cells)


def ids_in(store):
    return store.read_ids(np.arange(store.info.records)).tolist()


def test_whole_numbers_keep_all_64_bits():
    numbers = [0, 2**24 + 1, 2**53 + 1, 2**63 - 1, -5]
    assert [id_of(str(number)) for number in numbers] == numbers
    assert id_of(str(2**64 - 1)) == -1
    assert id_of("12.0") == id_of("012") == 12


def test_the_hashes_never_change():
    assert id_of("abc") == 0x5995D533D814BBD8 - 2**63  # BLAKE2b-64 of "abc" is d8bb14d833d59559.
    assert id_of("u\u0308") == id_of("\u00fc")
    # The first two outputs of SplitMix64 from the seed 0.
    expected = [0xE220A8397B1DCDAF % 10**9, 0x6E789E6AA1B965F4 % 10**9]
    assert fold(np.zeros((1, 2), np.int64), 10**9).tolist() == [expected]


@pytest.mark.parametrize("separator", [",", "\t", ";"])
def test_ids_are_apart_from_the_values(tmp_path, separator):
    store = opened(tmp_path, table(separator=separator))
    values, labels = store.read(np.arange(3))
    assert (values.tolist(), labels.tolist(), ids_in(store)) == (
        [[0.5], [1.5], [2]],
        [1, 0, 1],
        IDS,
    )


def test_a_decimal_comma_leaves_text_ids_alone(tmp_path):
    store = opened(tmp_path, table(separator=";").replace(".5", ",5"))
    assert (store.read(np.arange(2))[0].tolist(), ids_in(store)) == ([[0.5], [1.5]], IDS)


@pytest.mark.parametrize(
    ("columns", "header"), [((3, 2, 1, 0), True), ((2, 0, 1), True), ((0, 1, 2), False)]
)
def test_other_tables_are_read_as_the_trained_one(tmp_path, columns, header):
    store = opened(tmp_path, table(columns, header=header), like=opened(tmp_path, table()))
    assert (store.read(np.arange(3))[0].tolist(), ids_in(store)) == ([[0.5], [1.5], [2]], IDS)


@pytest.mark.parametrize("header", ["", "user,site\n"])
def test_a_table_may_hold_nothing_but_text_ids(tmp_path, header):
    trained = opened(tmp_path, "user,site,clicked\nann,x,1\nbob,y,0\n")
    store = opened(tmp_path, f"{header}bob,\nann,y\ncy,x\n", like=trained)
    pairs = [("bob", ""), ("ann", "y"), ("cy", "x")]
    assert ids_in(store) == [[id_of(user), id_of(site)] for user, site in pairs]
    assert ids_in(trained)[0] == [id_of("ann"), id_of("x")]


def test_an_id_that_a_spreadsheet_rounded_is_refused(tmp_path):
    with pytest.raises(InputError, match=r'line 4, column 1 \("user"\).*lost digits'):
        opened(tmp_path, table().replace("\n7,", "\n1.23457E+15,"))


def test_a_missing_id_column_is_named(tmp_path):
    with pytest.raises(InputError, match='lacks the column "site"'):
        opened(tmp_path, table((0, 1, 3)), like=opened(tmp_path, table()))
