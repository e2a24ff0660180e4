"""How to read and copy numpy and pandas values.

The libraries are taken from `sys.modules`: if such a value exists, its library is imported.
"""

from __future__ import annotations

import sys
from typing import Any

from guardbus._types.values.contents import Contents, Fields, Numbers
from guardbus._types.values.limits import MAX_ITEMS, too_large


def _cells(array: Any) -> Any:
    if array.size > MAX_ITEMS:
        raise too_large()
    return array.ravel().tolist()


def _read_array(value: Any) -> Any:
    array = sys.modules["numpy"].asarray(value)  # with the cells that a mask hides
    kind, size = array.dtype.kind, array.dtype.itemsize
    if array.dtype.names:
        return Fields({name: array[name] for name in array.dtype.names})
    # Narrower numbers, such as pixels and embeddings, are too short to identify anyone.
    if kind in "iu" and size >= 4:
        return Numbers(lambda: _cells(array))
    if kind == "f" and size >= 8:
        return Numbers(lambda: _cells(array) if (array == array.round()).any() else None)
    return _cells(array) if kind in "OSTUV" else None


def _make_array(value: Any, data: Any) -> Any:
    numpy, kind = sys.modules["numpy"], value.dtype.kind
    if value.dtype.names:
        columns = [(name, part.dtype, part.shape[value.ndim :]) for name, part in data.items()]
        new = value.astype(columns)
        for name, part in data.items():
            numpy.asarray(new)[name] = part
        return new
    if kind in "STU":  # as wide as the new text needs
        cells = numpy.array(data, dtype=kind)
    else:
        cells = numpy.fromiter(data, dtype=object, count=len(data))
    new = value.astype(cells.dtype)
    numpy.asarray(new)[...] = cells.reshape(value.shape)
    return new


def _read_extension(array: Any) -> Any:
    if array.dtype.kind in "iuf":
        return Numbers(lambda: _cells(array.to_numpy(dtype=object)))
    return None if array.dtype.kind in "bmM" else _cells(array.to_numpy(dtype=object))


def _make_extension(array: Any, cells: list[Any]) -> Any:
    return sys.modules["pandas"].array(cells, object if array.dtype.kind in "iuf" else array.dtype)


def _decoded(codes: Any, choices: Any) -> list[Any]:
    choices = [*choices, None]  # -1 is the code of a missing value
    return [choices[code] for code in codes]


def _make_categorical(array: Any, categories: Any) -> Any:
    return type(array)(_decoded(array.codes, categories), categories.unique(), array.ordered)


def _column(holder: Any) -> dict[Any, Any]:
    """The cells of a Series or an Index, under its name."""
    plain = isinstance(holder.dtype, sys.modules["numpy"].dtype)
    return {holder.name: holder.to_numpy() if plain else holder.array}


def _make_index(index: Any, column: dict[Any, Any]) -> Any:
    [(name, cells)] = column.items()
    return sys.modules["pandas"].Index(cells, dtype=cells.dtype, name=name, tupleize_cols=False)


def _make_levels(index: Any, levels: list[Any]) -> Any:
    arrays = list(map(_decoded, index.codes, levels))
    return type(index).from_arrays(arrays, names=[level.name for level in levels])


def _make_series(series: Any, data: list[Any]) -> Any:
    column, index, attrs = data
    [(name, cells)] = column.items()
    new = type(series)(cells, index=index, name=name, dtype=cells.dtype, copy=True)
    new.attrs = attrs
    return new


def _read_frame(frame: Any) -> list[Any]:
    columns = [_column(series) for _, series in frame.items()]
    return [columns, [*frame.columns.names], frame.index, frame.attrs]


def _make_frame(frame: Any, data: list[Any]) -> Any:
    pandas = sys.modules["pandas"]
    columns, titles, index, attrs = data
    names = [name for column in columns for name in column]
    arrays = [cells for column in columns for cells in column.values()]
    series = {place: pandas.Series(cells, dtype=cells.dtype) for place, cells in enumerate(arrays)}
    new = type(frame)(series, index=range(len(index)), copy=True)
    new.index, new.attrs = index, attrs
    same = frame.columns.nlevels == 1 and frame.columns.equals(pandas.Index(names))
    new.columns = (frame.columns if same else pandas.Index(names)).set_names(titles)
    return new


TABLES: dict[type | str, Contents] = {
    name: Contents(read, make, whole=True)
    for name, read, make in [
        ("numpy.ndarray", _read_array, _make_array),
        ("pandas.ExtensionArray", _read_extension, _make_extension),
        ("pandas.Categorical", lambda array: array.categories, _make_categorical),
        ("pandas.Index", _column, _make_index),
        ("pandas.RangeIndex", lambda index: [index.name], lambda old, names: old.set_names(names)),
        ("pandas.MultiIndex", lambda index: [*index.levels], _make_levels),
        ("pandas.Series", lambda one: [_column(one), one.index, one.attrs], _make_series),
        ("pandas.DataFrame", _read_frame, _make_frame),
    ]
}
