"""Turns rows of data (arrays, lists, tensors or pandas objects) into arrays, or says what is wrong.

Arrays pair rows and columns by position. Where the data carry labels, the labels must agree.
"""

import datetime
import decimal
import itertools
import numbers
from collections.abc import Sequence

import jax
import numpy as np

from gdjax._types import Array, Rows, Table, Vector
from gdjax.messages import say
from gdjax.points import is_tensor

_TIMES = (np.datetime64, np.timedelta64, datetime.date, datetime.time, datetime.timedelta)


def _plain(value: Table) -> Table:
    """The same cells in a form that `np.asarray` reads truly. By itself it would drop a mask."""
    if is_tensor(value):
        value = value.detach().cpu()
        return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
    if value is np.ma.masked:
        return None
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind not in "mMV" and value.mask.any():
        return np.where(value.mask, np.nan, value.data.astype(object))
    if isinstance(value, list | tuple) and not set(map(type, value)) <= {float, int, bool, str}:
        return [_plain(item) for item in value]
    return value


def _array(value: Table, name: str) -> Array:
    value = _plain(value)
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(
            say("The rows of {name} differ in length. Make them equal.", name=name)
        ) from None
    if array.ndim == 0:
        raise TypeError(
            say(
                "{name} must be an array, a list or a DataFrame, not {value!r:.40}.",
                name=name,
                value=value,
            )
        )
    if not len(array):
        raise ValueError(say("{name} has no rows. Give at least one.", name=name))
    # NumPy turns a list of numbers and text into text throughout.
    return np.asarray(value, object) if array.dtype.kind in "US" else array


def _is_pandas(value: object) -> bool:
    return hasattr(value, "iloc")


def _place(value: Table, name: str, index: tuple[int, ...]) -> str:
    row = str(index[0])
    if _is_pandas(value) and str(value.index[index[0]]) != row:
        row = say("{row} (index {label})", row=row, label=value.index[index[0]])
    if len(index) == 1:
        return say("{name}, row {row}", name=name, row=row)
    column = repr(value.columns[index[1]]) if hasattr(value, "columns") else index[1]
    return say("{name}, column {column}, row {row}", name=name, column=column, row=row)


def _is_missing(cell: object) -> bool:
    return cell is None or str(cell) in ("nan", "<NA>", "NaT")


def _missing(place: str) -> ValueError:
    return ValueError(say("{place}, is missing. Drop or fill such rows.", place=place))


def _as_floats(array: Array, value: Table, name: str) -> Array:
    """Reads cells of any type one by one."""
    floats = np.empty(array.shape)
    for index, cell in np.ndenumerate(array):
        if _is_missing(cell):
            floats[index] = np.nan
        elif isinstance(cell, _TIMES):  # NumPy would count a duration in whatever unit it has
            raise TypeError(
                say(
                    "{place}, holds a date or a duration. Make it a number in a unit that you "
                    "choose, as with duration / np.timedelta64(1, 's'). For a date, subtract a "
                    "first date before you divide.",
                    place=_place(value, name, index),
                )
            )
        elif isinstance(cell, numbers.Real | np.bool_ | decimal.Decimal):
            floats[index] = cell
        else:
            raise TypeError(
                say(
                    "{place}, holds {cell!r:.30}, which is not a real number. Drop the column, or "
                    "convert it with pandas.to_numeric or pandas.get_dummies.",
                    place=_place(value, name, index),
                    cell=cell,
                )
            )
    return floats


def as_numbers(value: Table, name: str) -> Array:
    """An array of finite numbers. Integers stay integers, since they may be labels or indices."""
    is_mixed = _is_pandas(value) and value.ndim == 2 and value.dtypes.nunique() > 1
    if is_mixed and all(isinstance(t, np.dtype) and t.kind in "biuf" for t in value.dtypes):
        value = value.astype(np.result_type(*value.dtypes))  # or booleans make every cell an object
    array = _array(value, name)
    if array.dtype == jax.numpy.bfloat16:
        array = array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        array = _as_floats(array, value, name)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)  # JAX takes no other order
    # A sum is finite only if every term is, and costs less than a mask of the data.
    with np.errstate(over="ignore", invalid="ignore"):
        suspect = array.dtype.kind == "f" and not np.isfinite(array.sum())
    if suspect and (bad := np.argwhere(~np.isfinite(array))).size:
        place = _place(value, name, index := tuple(bad[0]))
        if np.isnan(array[index]):
            raise _missing(place)
        raise ValueError(say("{place}, is infinite. Drop or fill such rows.", place=place))
    return array


# Rows


def require_same_rows(arrays: dict[str, Array]) -> None:
    for (name, array), (other_name, other) in itertools.pairwise(arrays.items()):
        if len(array) != len(other):
            raise ValueError(
                say(
                    "The numbers of rows differ: {name} has {rows:,} and {other} has "
                    "{other_rows:,}. Give one row for each example.",
                    name=name,
                    rows=len(array),
                    other=other_name,
                    other_rows=len(other),
                )
            )


def _was_renumbered(index: Table, other: Table) -> bool:
    """Whether `index` is pandas' own 0, 1, 2, ..., and says nothing about the rows of `other`.

    A table that has been through a scaler gets such an index. So does one whose last rows were
    dropped, but then the other's labels are numbers from the same run, in order or all the same.
    """
    if index.dtype.kind not in "iu" or not np.array_equal(index, np.arange(len(index))):
        return False
    shared = other.isin(index)
    return not (shared.all() or (shared.any() and other.is_monotonic_increasing))


def require_same_labels(tables: dict[str, Table], all_are_paired: bool = True) -> None:
    """Rows are paired by position, which is wrong if pandas objects were sorted or cut apart.

    Without `all_are_paired`, tables that share no label are taken to be about different things.
    """
    indexes = {name: table.index for name, table in tables.items() if _is_pandas(table)}
    for (name, index), (other_name, other) in itertools.combinations(indexes.items(), 2):
        if len(index) != len(other) or index.equals(other):
            continue
        if _was_renumbered(index, other) or _was_renumbered(other, index):
            continue
        labels, other_labels = set(index), set(other)
        if labels == other_labels:
            raise ValueError(
                say(
                    "{name} and {other} have the same row labels in different orders. Match them "
                    "as in y.loc[X.index], or pair them by position with y.to_numpy().",
                    name=name,
                    other=other_name,
                )
            )
        if all_are_paired or labels & other_labels:
            row = next(row for row in range(len(index)) if not index[[row]].equals(other[[row]]))
            raise ValueError(
                say(
                    "The row labels differ: row {row} is {label} in {name} and {other_label} in "
                    "{other}. Drop or choose rows in one table before you split it into columns, "
                    "or pair them by position with .to_numpy().",
                    row=row,
                    label=index[row],
                    name=name,
                    other_label=other[row],
                    other=other_name,
                )
            )


def require_same_order(*args: object) -> None:
    """Checks the pandas objects among a function's further arguments."""
    require_same_labels({f"args[{i}]": arg for i, arg in enumerate(args)}, all_are_paired=False)


def _parts(data: Table) -> tuple[Table, ...]:
    is_listed = isinstance(data, list) and data and len(getattr(data[0], "shape", ())) > 0
    return tuple(data) if is_listed or isinstance(data, tuple) else (data,)


def _in_jax_precision(array: Array, name: str) -> Array:
    """With 64-bit mode off, JAX would wrap a large integer and make a large float infinite."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype != array.dtype and array.size:
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        if array.min() < limits.min or array.max() > limits.max:
            raise ValueError(
                say(
                    "{name} holds numbers too large for {dtype}. Scale them down, or leave "
                    "JAX_ENABLE_X64 unset.",
                    name=name,
                    dtype=dtype,
                )
            )
    return array.astype(dtype, copy=False)


def as_rows(data: Table, name: str = "data") -> Rows:
    """The arrays that `fit` cuts into batches."""
    parts = {f"{name}[{i}]": part for i, part in enumerate(_parts(data))}
    if not parts:
        raise ValueError(say("{name} is empty. Give a tuple of arrays, such as (X, y).", name=name))
    arrays = {name: as_numbers(part, name) for name, part in parts.items()}
    require_same_rows(arrays)
    require_same_labels(parts)
    return tuple(_in_jax_precision(array, name) for name, array in arrays.items())


def as_validation_rows(validation: Table, data: Table, rows: Rows) -> Rows:
    """Rows that are held out, which must be shaped like the training `rows`, made from `data`."""
    parts, trained = _parts(validation), _parts(data)
    if len(parts) == len(trained):
        names, wanted = ([column_names(part) for part in side] for side in (parts, trained))
        if (
            names != wanted
            and None not in names
            and sorted(map(str, names)) == sorted(map(str, wanted))
        ):
            raise ValueError(
                say("validation has the arrays of data in another order. Give both in one order.")
            )
        parts = tuple(
            with_columns(part, columns, f"validation[{i}]")
            if columns and hasattr(part, "columns") and hasattr(like, "columns")
            else part
            for i, (part, like, columns) in enumerate(zip(parts, trained, wanted, strict=True))
        )
    held_out = as_rows(parts, "validation")
    shapes = [
        str([("n", *a.shape[1:]) for a in side]).replace("'", "") for side in (held_out, rows)
    ]
    if shapes[0] != shapes[1]:
        raise ValueError(
            say(
                "validation has the shapes {found}, but data has {wanted}. Give the same arrays, "
                "with the same columns.",
                found=shapes[0],
                wanted=shapes[1],
            )
        )
    return held_out


# Columns


def column_names(table: Table) -> list[str] | None:
    """The names of a DataFrame's columns, or a Series' own name, if there are any."""
    if hasattr(table, "columns"):
        return [str(name) for name in table.columns]
    return [str(table.name)] if _is_pandas(table) and table.name is not None else None


def with_columns(table: Table, names: Sequence[str], name: str) -> Table:
    """The columns of these names, in this order. A table without names is left as it is."""
    found = column_names(table)
    if found is None or found == list(names):
        return table
    if unclear := [
        column for column in names if not found.count(column) == names.count(column) == 1
    ]:
        raise ValueError(
            say(
                "{name} must have the columns that were trained on, once each: {wanted:.200}. "
                "Check {column!r}, or match the columns by position with .to_numpy().",
                name=name,
                wanted=", ".join(names),
                column=unclear[0],
            )
        )
    return table[[table.columns[found.index(column)] for column in names]]


def as_features(X: Table) -> Vector:
    """A float64 matrix. A 1-D X is one column."""
    array = as_numbers(X, "X").astype(float, copy=False)
    if array.ndim > 2 or not array.size:
        raise ValueError(
            say("X has shape {shape}. Give rows of one or more columns.", shape=array.shape)
        )
    return np.reshape(array, (len(array), -1))


def _one_column(array: Vector) -> Vector:
    if array.shape[1:] not in ((), (1,)):
        raise ValueError(
            say("y has shape {shape}. Give one target for each row.", shape=array.shape)
        )
    return array.ravel()


def as_target(y: Table) -> Vector:
    return _one_column(as_numbers(y, "y")).astype(float)


def as_labels(y: Table) -> tuple[Vector, Vector]:
    """Zeros and ones, and the two classes that they stand for, in sorted order."""
    labels = _one_column(_array(y, "y"))
    if labels.dtype != object:
        as_numbers(y, "y")
    elif missing := [row for row, label in enumerate(labels) if _is_missing(label)]:
        raise _missing(_place(y, "y", (missing[0],)))
    elif len({isinstance(label, str) for label in labels}) > 1:
        raise TypeError(say("y mixes text and numbers. Use one kind of label."))
    is_first = labels == labels[0]  # sorting every label would take as long as a step of the fit
    classes = np.unique(labels[[0, is_first.argmin()]])
    if len(classes) != 2 or not (is_first | (labels == labels[is_first.argmin()])).all():
        if len(classes) == 1:
            raise ValueError(say("Every row of y has the same class. Give rows of both classes."))
        classes = np.unique(labels)
        raise ValueError(
            say(
                "y must have two classes, but it has {count:,}: {classes}. To fit one class "
                "against the rest, pass y == that_class.",
                count=len(classes),
                classes=", ".join(map(repr, classes[:4].tolist())) + ", ..." * (len(classes) > 4),
            )
        )
    return (labels == classes[1]).astype(float), classes
