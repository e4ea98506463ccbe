"""Makes an OpenCL device as weak as the standard allows, and refuse what such a one would."""

import dataclasses

GROUP_SIZE = 64
LOCAL_BYTES = 32 << 10
ARGUMENT_BYTES = 1024
ALLOCATION_BYTES = 128 << 20
_POINTER_BYTES = 8


class RefusedError(AssertionError):
    """xarrgpu asked for what the device had said that it lacks."""


def require(holds, lack):
    if not holds:
        raise RefusedError(f"the weak device has {lack}")


def weaken(driver):
    driver.traits = dataclasses.replace(
        driver.traits, argument_bytes=ARGUMENT_BYTES, wide_atomics=False, groups_progress=False
    )
    driver.limits = dataclasses.replace(
        driver.limits,
        float64=False,
        max_group_size=GROUP_SIZE,
        local_memory_bytes=LOCAL_BYTES,
        max_allocation_bytes=ALLOCATION_BYTES,
        memory_bytes=8 * ALLOCATION_BYTES,
    )
    # Without float64, that is how a compiler reads 0.1.
    driver._options = [*driver._options, "-cl-single-precision-constant"]
    _limit_allocations(driver)
    _limit_kernels(driver)


def _limit_allocations(driver):
    def limited(allocate):
        def allocate_if_small(nbytes):
            require(nbytes <= ALLOCATION_BYTES, f"no allocation of {nbytes} bytes")
            return allocate(nbytes)

        return allocate_if_small

    driver.allocate, driver.pinned_buffer = limited(driver.allocate), limited(driver.pinned_buffer)


def _limit_kernels(driver):
    import pyopencl as cl

    compile_any, build_any = driver.compile, driver.build

    def compile_without_float64(source, *arguments, **options):
        for word in ("double", "cl_khr_fp64"):
            lines = [line for line in source.splitlines() if word in line.lower()]
            require(not lines, f"no float64, which a kernel mentions: {lines}")
        return compile_any(source, *arguments, **options)

    def build(body, group_size):
        require(group_size <= GROUP_SIZE, f"no groups of {group_size}")
        no_atomics = "#undef SWAP_IF_64\n#undef SHARED_SWAP_IF_64\n"
        kernel = build_any(no_atomics + body, group_size)
        query = cl.kernel_work_group_info.LOCAL_MEM_SIZE
        local_bytes = kernel._kernel.get_work_group_info(query, driver.device)
        require(local_bytes <= LOCAL_BYTES, f"no {local_bytes} bytes of local memory")
        bind_any = kernel.bind

        def bind(groups, places, fixed, scalar_bytes):
            # Each place is a buffer and an offset.
            nbytes = places * (_POINTER_BYTES + 8) + len(fixed) + scalar_bytes
            require(nbytes <= ARGUMENT_BYTES, f"no room for {nbytes} bytes of arguments")
            return bind_any(groups, places, fixed, scalar_bytes)

        kernel.bind = bind
        return kernel

    driver.compile, driver.build = compile_without_float64, build
