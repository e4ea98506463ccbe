"""Makes our arrays known to Dask. Importing one of the modules here is what registers it."""

from xarrgpu._import_hook import follow_imports

# Each of Dask's modules, and ours that go with it. Dask's entry points would not do: they cover
# only sizes and creation, and the first would load xarrgpu in every program that uses Dask.
_COMPANIONS = {
    "dask.sizeof": ["xarrgpu._dask.sizes"],
    "dask.local": ["xarrgpu._dask.tasks"],
    "dask.array": ["xarrgpu._dask.chunks", "xarrgpu._dask.creation"],
    "distributed.protocol": ["xarrgpu._dask.serialisation"],
    "distributed.shuffle": ["xarrgpu._dask.shuffling"],
    "distributed.worker": ["xarrgpu._dask.worker_tasks"],
}


def register_when_imported() -> None:
    follow_imports(_COMPANIONS)
