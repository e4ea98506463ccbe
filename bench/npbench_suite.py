"""Reads NPBench's programs from a checkout of spcl/npbench, and compares their results."""

import functools
import json
import runpy

import numpy as np

# Whole-array code; Python loops over slices or elements; mostly calls of BLAS or LAPACK.
GROUPS = {
    "arrays": """arc_distance azimint_hist cavity_flow channel_flow compute fdtd_2d floyd_warshall
        gemver hdiff heat_3d jacobi_1d jacobi_2d mandelbrot1 mandelbrot2 nbody softmax
        stockham_fft vadv""",
    "loops": """adi azimint_naive cholesky conv2d_bias correlation covariance crc16 deriche durbin
        go_fast gramschmidt lenet lu ludcmp nussinov resnet scattering_self_energies seidel_2d
        spmv symm syr2k syrk trisolv trmm""",
    "libraries": """atax bicg cholesky2 contour_integral covariance2 doitgen gemm gesummv k2mm
        k3mm mlp mvt""",
}
GROUP_OF = {program: group for group, text in GROUPS.items() for program in text.split()}
_PRESETS = {"arrays": "L", "loops": "S", "libraries": "M"}
# At preset L, `channel_flow` runs for minutes and the other two magnify rounding errors.
_AT_PRESET_S = ("channel_flow", "mandelbrot1", "nbody")
_TOLERANCES = {"rtol": 1e-5, "atol": 1e-8, "norm_error": 1e-5}


def usual_preset(program):
    return "S" if program in _AT_PRESET_S else _PRESETS[GROUP_OF[program]]


def description_file(checkout, program):
    return checkout / "bench_info" / f"{program}.json"


class Program:
    """One of NPBench's programs, in the form that a contestant launches."""

    def __init__(self, checkout, name):
        self._about = about = json.loads(description_file(checkout, name).read_text())["benchmark"]
        self._folder = checkout / "npbench" / "benchmarks" / about["relative_path"]
        self.kernel = functools.cache(self._kernel)

    def _function(self, suffix, name):
        path = self._folder / f"{self._about['module_name']}{suffix}.py"
        return runpy.run_path(str(path))[name]

    def _kernel(self, xp):
        """JAX has a rewrite. Every other library takes NumPy's place in the same source."""
        is_jax = xp.__name__ == "jax.numpy"
        kernel = self._function("_jax" if is_jax else "_numpy", self._about["func_name"])
        if not is_jax:
            kernel.__globals__["np"] = xp
        return kernel

    def inputs(self, preset):
        values = dict(self._about["parameters"][preset])
        if maker := self._about.get("init"):
            made = self._function("", maker["func_name"])(*map(values.get, maker["input_args"]))
            names = maker["output_args"]
            values.update(zip(names, made if len(names) > 1 else [made], strict=True))
        return [values[name] for name in self._about["input_args"]]

    def run(self, xp, *arguments):
        """Return what the program returns, and the arguments that it writes to."""
        returned = self.kernel(xp)(*arguments)
        if not isinstance(returned, (tuple, list)):
            returned = () if returned is None else (returned,)
        given = dict(zip(self._about["input_args"], arguments, strict=True))
        written = self._about["output_args"] or (() if returned else self._about["array_args"])
        return (*returned, *map(given.get, written))

    def mismatch(self, outputs, expected):
        """Say which output is wrong by NPBench's tolerances, or return None."""
        rtol, atol, norm_error = (self._about.get(*each) for each in _TOLERANCES.items())
        for number, (got, wanted) in enumerate(zip(outputs, expected, strict=True)):
            if got.shape != wanted.shape:
                return f"output {number} has shape {got.shape}, not {wanted.shape}"
            error = np.linalg.norm(got.astype(np.result_type(got, np.float32), copy=False) - wanted)
            is_near = error <= norm_error * np.linalg.norm(wanted) < np.inf
            if not (is_near or np.allclose(got, wanted, rtol, atol, equal_nan=True)):
                return f"output {number} is off by {error:.3g} in norm"
        return None
