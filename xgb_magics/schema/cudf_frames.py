"""cuDF's DataFrames. Their columns are copied to the host, so that they are encoded by the same code as all others."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from .columns import Array, as_lists


def is_cudf_frame(data: object) -> bool:
    # Importing cuDF would open the GPU. A user who has such a frame has already imported it.
    return isinstance(data, getattr(sys.modules.get("cudf"), "DataFrame", ()))


def is_in_memory(data: object) -> bool:
    """Whether ``data`` is a pandas or a cuDF DataFrame."""
    return is_cudf_frame(data) or isinstance(data, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def to_pandas(frame: Any) -> Any:
    """Converts through Arrow. cuDF's own conversion turns integers with nulls into floats, merging large codes."""
    pandas = sys.modules["pandas"]

    def exact(kind: pa.DataType) -> Any:
        return pandas.ArrowDtype(kind) if pa.types.is_integer(kind) or pa.types.is_boolean(kind) else None

    return frame.to_arrow(preserve_index=False).to_pandas(ignore_metadata=True, types_mapper=exact)


def with_columns(frame: Any, columns: Mapping[str, Array | pa.Array]) -> Any:
    """A new cuDF frame with the same index and these columns added. A matrix becomes a column of lists."""
    cudf = sys.modules["cudf"]
    arrays = {
        name: as_lists(values) if getattr(values, "ndim", 1) > 1 else pa.array(values)
        for name, values in columns.items()
    }
    # The frames are joined by position, since the user's index may have duplicates.
    joined = cudf.concat([frame.reset_index(drop=True), cudf.DataFrame.from_arrow(pa.table(arrays))], axis=1)
    joined.index = frame.index
    return joined
