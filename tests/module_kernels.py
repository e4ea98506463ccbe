"""One module with many kernels, each in its three versions."""

import numpy as np

import xarrgpu as xg

TYPES = "typedef struct { float gain; char shift; int bounds[2]; } Setting;\n"

CUDA = """
#define I (blockIdx.x * blockDim.x + threadIdx.x)
__global__ void axpy(const float *x, float *y, float a, int n) { if (I < n) y[I] += a * x[I]; }
__global__ void split(const int *x, int *low, int *high, int n) {
    if (I < n) { const int value = x[I]; low[I] = value & 15; high[I] = value >> 4; }
}
__global__ void places(int *out, int depth, int height, int width) {
    const int x = I, y = blockIdx.y * blockDim.y + threadIdx.y;
    const int z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x < width && y < height && z < depth)
        out[(z * height + y) * width + x] = 100 * z + 10 * y + x;
}
__global__ void scalars(double *out, signed char a, double b, unsigned short c, long long d,
                        unsigned long long e, float2 f) {
    out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e; out[5] = f.x; out[6] = f.y;
}
__global__ void move(float3 *points, float3 step, int n) {
    if (I < n) { points[I].x += step.x; points[I].y += step.y; points[I].z += step.z; }
}
__global__ void totals(const float4 *x, float *out, int n) {
    if (I < n) out[I] = x[I].x + x[I].y + x[I].z + x[I].w;
}
__global__ void configured(Setting *all, Setting one) {
    all[I].gain *= one.gain; all[I].shift += one.shift; all[I].bounds[1] = one.bounds[0];
}
__global__ void reverse(float *x) {
    extern __shared__ float tile[];
    tile[threadIdx.x] = x[I];
    __syncthreads();
    x[I] = tile[blockDim.x - 1 - threadIdx.x];
}
__global__ void __launch_bounds__(8) reverse_eights(const float *x, float *y) {
    __shared__ float eight[8];
    eight[threadIdx.x] = x[I];
    __syncthreads();
    y[I] = eight[7 - threadIdx.x];
}
__constant__ float weights[3];
__global__ void smooth(const float *x, float *y, int n) {
    if (I < n) y[I] = weights[0] * x[I] + weights[1] * x[I + 1] + weights[2] * x[I + 2];
}
"""

OPENCL = """
#define I get_global_id(0)
kernel void axpy(global const float *x, global float *y, float a, int n) {
    if (I < n) y[I] += a * x[I];
}
kernel void split(global const int *x, global int *low, global int *high, int n) {
    if (I < n) { const int value = x[I]; low[I] = value & 15; high[I] = value >> 4; }
}
kernel void places(global int *out, int depth, int height, int width) {
    const int x = I, y = get_global_id(1), z = get_global_id(2);
    if (x < width && y < height && z < depth)
        out[(z * height + y) * width + x] = 100 * z + 10 * y + x;
}
kernel void scalars(global double *out, char a, double b, ushort c, long d, ulong e, float2 f) {
    out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e; out[5] = f.x; out[6] = f.y;
}
kernel void move(global float3 *points, float3 step, int n) { if (I < n) points[I] += step; }
kernel void totals(global const float4 *x, global float *out, int n) {
    if (I < n) out[I] = x[I].x + x[I].y + x[I].z + x[I].w;
}
kernel void configured(global Setting *all, Setting one) {
    all[I].gain *= one.gain; all[I].shift += one.shift; all[I].bounds[1] = one.bounds[0];
}
kernel void reverse(local float *tile, global float *x) {
    tile[get_local_id(0)] = x[I];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[I] = tile[get_local_size(0) - 1 - get_local_id(0)];
}
__attribute__((reqd_work_group_size(8, 1, 1)))
kernel void reverse_eights(global const float *x, global float *y) {
    local float eight[8];
    eight[get_local_id(0)] = x[I];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[I] = eight[7 - get_local_id(0)];
}
kernel void smooth(global const float *x, constant float *weights, global float *y, int n) {
    if (I < n) y[I] = weights[0] * x[I] + weights[1] * x[I + 1] + weights[2] * x[I + 2];
}
"""


def axpy(x, y, a, n):
    y.reshape(-1)[:n] += a * x.reshape(-1)[:n]


def split(x, low, high, n):
    low[:n], high[:n] = x[:n] & 15, x[:n] >> 4


def places(out, depth, height, width, *, size):
    z, y, x = np.indices((1, 1, *size)[-3:])
    out[...] = (100 * z + 10 * y + x).reshape(out.shape)


def scalars(out, a, b, c, d, e, f):
    types = [each.dtype.str[1:] for each in (a, b, c, d, e, f)]
    assert types == [
        "i1",
        "f8",
        "u2",
        "i8",
        "u8",
        "f4",
    ]
    out[:] = a, b, c, d, e, *f


def move(points, step, n):
    points += step


def totals(x, out, n):
    out[:] = x.reshape(-1, 4).sum(axis=1)


def configured(settings, one):
    settings["gain"] *= one["gain"]
    settings["shift"] += one["shift"]
    settings["bounds"][:, 1] = one["bounds"][0]


def reverse(tile, x, *, group):
    for part in x.reshape(-1, *group):
        tile[: len(part)] = part
        part[:] = tile[: len(part)][::-1]


def reverse_eights(x, y):
    y[:] = x.reshape(-1, 8)[:, ::-1].ravel()


def smooth(x, weights, y, n):
    y[:n] = np.correlate(x[: n + 2], weights)


PYTHON = [axpy, split, places, scalars, move, totals, configured, reverse, reverse_eights, smooth]
MODULE = xg.Module(TYPES + CUDA, TYPES + OPENCL, python=PYTHON)
