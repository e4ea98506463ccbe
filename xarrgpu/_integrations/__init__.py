"""What other libraries need from us. Importing one of the modules here is what installs it."""

from xarrgpu._integrations.import_hook import follow_imports

# Each of their modules, and ours that go with it. Dask's entry points would not do: they cover
# only sizes and creation, and the first would load xarrgpu in every program that uses Dask.
_COMPANIONS = {
    "dask.sizeof": [".dask.sizes"],
    "dask.local": [".dask.tasks"],
    "dask.array": [".dask.chunks", ".dask.creation"],
    "distributed.protocol": [".dask.serialisation"],
    "distributed.shuffle": [".dask.shuffling"],
    "distributed.worker": [".dask.worker_tasks"],
    "h5py": [".h5py"],
    "json": [".json"],
    "matplotlib.colors": [".matplotlib"],
    "numba": [".numba"],
    "numpy": [".numpy", ".seeds"],
    "numpy.ma": [".masked_arrays"],
    "pandas": [".pandas"],
    "PIL.Image": [".pillow"],
    "scipy._lib._util": [".scipy"],
    "scipy.linalg": [".blas"],
    "scipy.ndimage": [".ndimage"],
    "scipy.sparse._data": [".sparse"],
    "sklearn.preprocessing._data": [".preprocessing"],
    "sklearn.utils._param_validation": [".sklearn"],
    "sqlite3": [".sqlite"],
    "statistics": [".statistics"],
    "torch": [".torch"],
    "xarray": [".xarray.hooks"],
    "zarr.core.buffer.cpu": [".zarr"],
}


def install_when_imported() -> None:
    follow_imports(_COMPANIONS)
