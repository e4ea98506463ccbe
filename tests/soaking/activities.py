"""What a long-lived program does. Scalars change in every turn, and shapes in every eighth.

Each simple statement of an activity calls xarrgpu at least once, and counts as one operation.
"""

import ast
import contextlib
import inspect
import pickle
import textwrap

import numpy as np
from fuzzing.foreign import LIBRARIES

import xarrgpu as xg

ACTIVITIES = []
AXPY = {
    "cuda": """__global__ void axpy(const float *x, float *y, float a, int n) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] += a * x[i];
    }""",
    "opencl": """kernel void axpy(global const float *x, global float *y, float a, int n) {
        const int i = get_global_id(0);
        if (i < n) y[i] += a * x[i];
    }""",
}


def axpy(x, y, a, n):
    y[:n] += a * x[:n]


@xg.elementwise
def ramp(x, slope):
    return x * slope if x > 0 else x


def every(turns):
    def register(activity):
        tree = ast.parse(textwrap.dedent(inspect.getsource(activity)))
        simple = (ast.Assign, ast.AugAssign, ast.Assert, ast.Expr)
        operations = sum(isinstance(node, simple) for node in ast.walk(tree))
        ACTIVITIES.append((activity, turns, operations))
        return activity

    return register


class Refusal(contextlib.suppress):
    """It makes no cycle, as `pytest.raises` would, or a generator from Python 3.12 on."""

    def __exit__(self, kind, *details):
        assert kind is not None, "nothing was raised"
        return super().__exit__(kind, *details)


class Workload:
    """The arrays, streams and kernels that it is made with last for all turns."""

    def __init__(self):
        self.turn = self.operations = self.rarest = 0
        self.library = LIBRARIES[xg.Device().backend]()
        self.module = xg.Module(**AXPY, python=[axpy])
        self.table = xg.arange(1 << 14, dtype="float32")
        self.chosen = xg.asarray(np.arange(1 << 14) % 3 == 0)
        self.weights, self.momentum = xg.zeros(500, "float32"), xg.zeros(500, "float32")
        self.average, self.counts = xg.zeros(500, "float32"), xg.zeros(64, "int32")
        self.side = xg.Stream()
        self.random = xg.random.default_rng(0)
        self.replayed = xg.capture(lambda x: (x * 2).sum(), self.weights)

    def run_until(self, operations):
        """End after a multiple of eight turns, where the same arrays are alive."""
        # An activity that is too rare for the first call stays out, since it would compile.
        self.rarest = self.rarest or self.turn
        while self.operations < operations or self.turn % 8:
            self.turn += 1
            self.a, era = 1 + self.turn / 2**20, self.turn // 8
            self.shape = self.rows, self.columns = 5 + era % 89, 17 + era % 43
            self.size = self.rows * self.columns
            self.host = np.arange(self.size, dtype="float32").reshape(self.shape) % 7 - 3
            x = xg.asarray(self.host)
            for activity, turns, count in ACTIVITIES:
                if self.turn % turns == 0 and turns <= (self.rarest or turns):
                    activity(self, x)
                    self.operations += count

    @every(1)
    def chains(self, x):
        y = x * self.a
        y = y + self.turn
        z = xg.sqrt(abs(y))
        z = z - x[0]
        w = xg.where(z > self.a, y, z)
        w = xg.clip(w, -self.a, self.turn)
        w = w**2
        v = xg.maximum(w, x[:, :1])
        v = v.astype("int32")
        v = v % (self.turn + 1)
        unused = v - 1
        unused = unused ^ self.turn
        xg.evaluate(v, w)

    @every(1)
    def views(self, x):
        start = self.turn % 8000
        part = self.table[start : start + self.size]
        part = part.reshape(self.shape)
        y = part.T
        y = y[::-1, 1:]
        y = y + x.T[:, :-1]
        z = xg.roll(x, self.turn % 4 + 1, 0)
        z = xg.concatenate([z, x])
        z = z.view("int32")
        wide = xg.broadcast_to(x[0], (self.turn + 1, self.columns))
        wide = wide[self.turn, None]
        xg.evaluate(y, z)

    @every(1)
    def updates(self, x):
        gradient = self.table[:500] * self.a
        self.momentum *= 0.5
        self.momentum += gradient
        self.weights -= self.momentum / self.turn
        self.average = 0.9 * self.average + self.weights
        y = x.copy()
        y[1:] = y[:-1]
        y[:, self.turn % 16] = self.a
        y += y[::-1]
        xg.multiply(y, self.a, out=y)
        y.axpbyz(self.a, x, 2, out=y)
        y[0].fill(self.turn)

    @every(1)
    def folds(self, x):
        total = (x * self.a).sum()
        total += x.max()
        y = x - x.mean(0)
        y = y.cumsum(1)
        line = x.cumsum()
        line = line.argmax()
        xg.evaluate(y, total, line)

    @every(1)
    def masks(self, x):
        mask = x > self.a - 2
        y = x.copy()
        y[mask] = y[mask] * self.a
        y[~mask] = self.turn
        kept = x[x > 0]
        x.copy_if_into(kept, mask)
        kept = self.table[self.chosen]
        kept += 1

    @every(1)
    def indexing(self, x):
        indices = xg.asarray(np.arange(self.size) * self.turn % 64)
        y = self.table[indices]
        y[indices] = y * self.a
        xg.add.at(self.counts, indices, 1)
        rows = xg.arange(self.rows) // 2
        y = x[rows]
        xg.evaluate(y)

    @every(2)
    def transfers(self, x):
        y = xg.empty_like(x)
        y.set(self.host, blocking=False)
        y += self.turn
        y.get(out=self.host, blocking=False)
        assert float(y[0, 0]) == self.turn - 3
        assert y[:, 0].get()[0] == self.turn - 3

    @every(2)
    def user_kernels(self, x):
        y = ramp(x, self.a)
        self.module.axpy(x, y, self.a, self.size)
        y = xg.elementwise(lambda value: value + 1)(y)
        y += self.replayed(self.weights)
        xg.evaluate(y)

    @every(4)
    def streams(self, x):
        with xg.Stream() as stream:
            y = x + self.table[: self.columns]
            event = stream.record()
        with self.side:
            self.side.wait(event)
            y *= self.a
            self.counts += 1
        event.synchronize()

    @every(4)
    def exports(self, x):
        y = x + self.a
        native = y.native()
        y = xg.from_dlpack(y)
        y += xg.asarray(native, copy=False)
        y += xg.asarray(self.library.make(self.host), copy=False)

    @every(4)
    def errors(self, x):
        with Refusal(ValueError):
            x + x[:, 1:]
        with Refusal(IndexError):
            x[self.rows + self.turn]
        with Refusal(TypeError):
            x & self.turn
        with Refusal(IndexError):
            x[xg.asarray([0, self.rows + self.turn])].get()
        with Refusal(MemoryError):
            xg.evaluate(xg.ones(2**45 + self.turn, "float32") + x[0, 0])

    @every(8)
    def pools(self, x):
        with xg.Pool(limit=1 << 18) as pool:
            y = (x * self.a).sum(0)
            with Refusal(xg.OutOfMemoryError):
                xg.evaluate(xg.full(1 << 18, y[0]))
        assert pool.stats().in_use
        with xg.Arena(1 << 18):
            y = x + y

    @every(8)
    def tasks(self, x):
        task = xg.spawn(xg.sum, x * self.a)
        task.result()

    @every(8)
    def rarer_work(self, x):
        y = xg.sort(x)
        y += self.random.random(self.shape, "float32")
        y = pickle.loads(pickle.dumps(y))
        with xg.profile():
            y = y @ x.T
        assert len(list(xg.pipeline(xg.negative, [self.host] * 2, xg.Device()))) == 2

    @every(256)
    def large_arrays(self, x):
        y = xg.asarray(np.ones(600_000 + self.turn % 1000, "float32"))
        y = y * self.a + x[0, 0]
        y = y.cumsum()
        y = xg.scan(lambda a, b: max(a, b), y, -np.inf)
        y = y[y != 0]
        assert y.get().size
