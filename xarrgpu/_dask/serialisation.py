"""How `distributed` sends and spills a chunk: in the stored form, with the bytes as one frame."""

from __future__ import annotations

from typing import Any

from distributed.protocol.serialize import dask_deserialize, dask_serialize

from xarrgpu._array import stored_form
from xarrgpu._array.ndarray import ndarray
from xarrgpu._functions.manipulation import broadcast_to


def _serialise(x: ndarray) -> tuple[dict[str, Any], list[memoryview]]:
    # Dask's constant arrays are broadcasts, which would arrive far larger than it reckons.
    distinct = x
    if x.size and 0 in x.strides:
        distinct = x[tuple(slice(None if stride else 1) for stride in x.strides)]
    fields, data = stored_form.take_apart(distinct, as_it_is=True)
    header = {"version": stored_form.VERSION, "fields": tuple(fields), "shape": x.shape}
    return header, [data.data]


def _deserialise(header: dict[str, Any], frames: list[Any]) -> ndarray:
    array: ndarray = stored_form._unpickle_array(header["version"], *header["fields"], *frames)
    shape = tuple(header["shape"])
    return array if array.shape == shape else broadcast_to(array, shape)


dask_serialize.register(ndarray, _serialise)
dask_deserialize.register(ndarray, _deserialise)
