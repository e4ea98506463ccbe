"""Wrappers that hide an array's class, so that only one protocol can reach it."""

from xarrgpu._array import capsules


class Producer:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class LegacyProducer:
    """Knows DLPack as it was before its capsules had versions."""

    def __init__(self, array):
        self._array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, *, stream=None):
        return self._array.__dlpack__(stream=stream)


class Altered:
    """Calls `alter` on the structure in each capsule that it gives out."""

    def __init__(self, array, alter):
        self._array, self._alter, self.__dlpack_device__ = array, alter, array.__dlpack_device__

    def __dlpack__(self, **options):
        capsule = self._array.__dlpack__(**options)
        self._alter(capsules.contents(capsule))
        return capsule


class Interface:
    """Has `__cuda_array_interface__` alone, with some entries replaced."""

    def __init__(self, array, **changes):
        self._array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}


class BufferProducer:
    """Offers a PyOpenCL array through DLPack, which PyOpenCL itself does not."""

    def __init__(self, array):
        self._array = array

    def __dlpack_device__(self):
        return capsules.DeviceType.OPENCL, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        array = self._array
        array.finish()
        place = array.base_data.int_ptr, array.offset, self.__dlpack_device__()
        strides = [step // array.dtype.itemsize for step in array.strides]
        return capsules.describing(array, *place, array.dtype, array.shape, strides, max_version)
