"""More steps, from tables: the other functions that read or write, and the runtime's features."""

import numpy as np

from fuzzing.statements import Statements, step

# In these, `x` is an array, `y` and the mask `m` have its shape, `i` holds indices for its axis
# `a`, and `k` is a small number. Each is exact for every type that it is given.
READS = (
    "xp.take({x}, {i}, {a})",
    "xp.take({x}, {i} * 3, {a}, mode='wrap')",
    "xp.take_along_axis({x}, xp.argsort({y}, {a}, stable=True), {a})",
    "xp.sort({x}, {a})",
    "xp.unique({x})",
    "xp.compress({m}.reshape(-1), {x})",
    "xp.diff({x}, axis={a})",
    "xp.pad({x}, {k})",
    "xp.pad({x}, 1, 'wrap')",
    "xp.tile({x}, 2)",
    "xp.repeat({x}, 2, {a})",
    "xp.delete({x}, 0, {a})",
    "xp.triu(xp.atleast_2d({x}), {k})",
    "xp.flip({x}, {a})",
    "{x}.ravel()",
    "{x}.ravel('K')",
    "{x}.flatten('F')",
    "{x}.copy('F')",
    "{x}.swapaxes(0, {a})",
    "xp.ascontiguousarray({x})",
    "xp.array_split({x}, 2, {a})[0]",
    "{x}.diagonal().copy()",
    "{x}.flat[::{k}]",
    "xp.broadcast_to({x}, (2, *{x}.shape)).max(0)",
    "xp.lib.stride_tricks.sliding_window_view({x}, 2, {a}).min(-1)",
    "{x}.max(axis=(0, -1))",
    "{x}.max({a}, where={m}, initial=0)",
    "xp.minimum.accumulate({x}, {a})",
    "xp.select([{m}], [{x}], {y})",
    "restored({x})",
)
# These make streams, after which a device never returns to the paths for one.
STREAMED_READS = ("spawned(xp.maximum, {x}, {y})", "replayed({x})") * 2
INTEGER_READS = (
    "xp.argwhere({m})",
    "xp.count_nonzero({x}, {a})",
    "xp.searchsorted(xp.sort({x}, None), {y})",
    "xp.isin({x}, {i})",
    "{x}.prod({a}, 'int64')",
    "{x}.cumprod({a}, 'int32')",
    "xp.vecdot({x}, {y}, axis={a})",
    "{x}.view('uint8')",
    "{x}.view('int32')",
    "xp.divmod({x}, {k})[1]",
    "larger({x}, {y})",
)
# `y` has the type of `x`, and is likely to share its memory.
WRITES = (
    "xp.copyto({x}, {y}, where={m})",
    "xp.putmask({x}, {m}, {y})",
    "xp.place({x}, {m}, {y})",
    "xp.put({x}, {i}, {y})",
    "xp.put_along_axis({x}, {y}.argmax({a}, keepdims=True), 1, {a})",
    "xp.fill_diagonal({x}, 1)",
    "{x}.flat[::{k}] = 1",
    "{x}.flat = {y}",
    "xp.clip({y}, 0, {x}, out={x})",
    "xp.max({y}, {a}, out={x}.swapaxes(0, {a})[:1].swapaxes(0, {a}), keepdims=True)",
    "xp.maximum.accumulate({y}, {a}, out={x})",
    "xp.concatenate([{y}[1:], {x}[:1]], out={x})",
    "xp.take({y}, xp.arange(len({x}))[::-1], 0, out={x})",
    "axpbyz({y}, {k}, {x}, 2, {x})",
    "upload_later({x}, {y})",
)
INTEGER_WRITES = (
    "xp.maximum.at({x}, {i}, {k})",
    "xp.add.at({x}, {i}, {y}[{i}])",
    "xp.divmod({y}[:1], {k}, out=({x}[1:2], {x}[:1]))",
    "{x}[...] @= xp.eye({x}.shape[-1], k=1, dtype={x}.dtype)",
    "larger({y}, {k}, out={x})",
)


class Rarities(Statements):
    def filled(self, template, name):
        x = self.sometimes_viewed(name)
        x = x if self.fits(template, x) else name
        shape, dtype = self.shape(x), self.model[name].dtype
        other = self.alias(name) if self.chance(0.6) else self.number()
        y = other[0] == "x" and self.fitted(other, shape, broadcast=False)
        y = y if y and self.peek(y).dtype == dtype else f"{x}[::-1]"
        if self.chance(0.3) and self.peek(formula := self.formula(y, 1)).dtype == dtype:
            y = formula
        axis = self.random.randrange(len(shape))
        parts = {"x": x, "y": y, "a": axis, "k": self.numbers.randint(1, 3)}
        if "{m}" in template:
            parts["m"] = self.condition(y)
        if "{i}" in template:
            parts["i"] = self.indices_for(shape[0 if "{a}" not in template else axis])
        return template.format(**parts)

    def fits(self, template, name):
        """Tell whether it is quick, and NumPy is likely to accept it."""
        x = self.peek(name)
        if "@=" in template:
            return x.ndim > 1 and x.shape[-1] < 100
        return x.ndim > 1 or not ("diagonal" in template or "-1))" in template)

    def chosen(self, templates, integer_templates, name):
        templates += integer_templates * np.issubdtype(self.model[name].dtype, np.integer)
        template = self.random.choice([each for each in templates if self.fits(each, name)])
        return self.filled(template, name)

    @step
    def read_otherwise(self):
        name = self.number()
        self.define(
            self.chosen(READS + STREAMED_READS * self.campaign.mode.streams, INTEGER_READS, name)
        )
        if self.chance(0.5):
            self.write_somehow(name)

    @step
    def write_otherwise(self):
        name = self.number()
        if self.chance(0.6):
            self.define(self.formula(self.sometimes_viewed(name), 1))
        self.run(self.chosen(WRITES, INTEGER_WRITES, name))

    @step
    def look_later(self):
        """The download is still queued when the write comes."""
        name = self.anything()
        self.run(f"look_later({self.sometimes_viewed(name)})")
        self.write_somehow(name)
        self.run("see_downloads()")

    @step
    def change_pool(self):
        self.run(self.one_of("enter_pool()", "enter_pool()", "leave()", "trim()"))
