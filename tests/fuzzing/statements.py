"""The steps of a random program. Each writes and runs a few lines."""

import numpy as np

from fuzzing.expressions import FUNCTIONS, OPERATORS, Expressions, kind_of
from fuzzing.oracle import is_summable
from fuzzing.twins import VARIABLE, Unsuitable

MAX_VARIABLES = 12
DTYPES = ("int32", "int32", "int64", "int64", "float32", "float64", "uint8") * 3
DTYPES += ("int8", "int16", "uint32", "float16")
STEPS = []


def step(method):
    STEPS.append(method.__name__)
    return method


def signed_total(values):
    """Return an argument that keeps a sum from being uint64, which with int64 makes a float."""
    return ", dtype='int64'" if values.dtype.kind == "u" else ""


class Statements(Expressions):
    def __init__(self, twins, campaign, max_size):
        super().__init__(twins, max_size)
        self.campaign = campaign
        self._names_made = 0

    def begin(self, base_shape):
        self.base_shape = base_shape
        self.create()
        self.create()

    def run(self, line):
        if not self.twins.run(line):
            self.campaign.refused += 1
            return
        self.note_uses(line)
        self.script.append(line)
        if line.startswith("see"):
            self.campaign.comparisons += 1
        elif not line.startswith(("del ", "evaluate", "wait", "enter", "leave", "trim")):
            self.campaign.operations += 1

    def aside(self, line):
        """Run a line that changes only when things happen, and so no later choice."""
        self.twins.run(line)

    def arrays(self):
        return [name for name in self.model if name[0] != "e"] or [self.create()]

    def define(self, text, prefix=None):
        """Give an expression a new name, and return that."""
        result = self.peek(text)
        if result.size > self.max_size or result.ndim > 3:
            raise Unsuitable(text)
        self._names_made += 1
        name = f"{prefix or ('m' if result.dtype == bool else 'x')}{self._names_made}"
        self.run(f"{name} = {text}")
        return name

    def rebind(self, name, text):
        """A name keeps its type and rank, so that any line stays exact if others are removed."""
        result, old = self.peek(text), self.model[name]
        if (result.dtype, result.ndim) == (old.dtype, old.ndim):
            self.run(f"{name} = {text}")
        else:
            self.define(text)

    def tidy(self):
        for name in self.by_recency()[MAX_VARIABLES:]:
            self.run(f"see({name})")
            self.run(f"del {name}")

    def finish(self):
        for name in self.random.sample(list(self.model), len(self.model)):
            self.run(f"see({name})")

    def number(self):
        return self.pick("x") or self.create()

    def anything(self):
        return self.pick() or self.create()

    def sometimes_viewed(self, name):
        return self.view(name) if self.chance(0.25) else name

    def host_data(self, shape, dtype, *limits):
        arguments = (self.numbers.randrange(100), shape, str(dtype), *limits)
        return f"data{arguments}"

    # New arrays.

    @step
    def create(self):
        shape, dtype = self.base_shape, self.random.choice(DTYPES)
        shape = self.one_of(shape, shape, shape, shape[:1], shape[-1:])
        if self.chance(0.2):
            return self.define(f"xp.full({shape}, {self.constant('i')}, {dtype!r})")
        # Among few values, the first tile would hold every extreme.
        limits = (-(10**6), 10**6) if self.chance(0.15) else ()
        return self.define(f"xp.asarray({self.host_data(shape, dtype, *limits)})")

    @step
    def compute(self):
        self.define(self.formula(self.sometimes_viewed(self.anything())))

    @step
    def compute_over_dead_input(self):
        name = self.number()
        for _ in range(self.one_of(1, 1, 2, 4)):
            source = self.fitted(name, self.shape(name), broadcast=False) or name
            self.rebind(name, self.formula(source, self.one_of(1, 2, 3, 14)))
            if self.chance(0.5):
                self.run(f"evaluate({name})")

    @step
    def compute_siblings(self):
        source = self.number()
        shared = self.define(self.formula(source)) if self.chance(0.5) else source
        siblings = [self.define(self.formula(shared)) for _ in range(self.one_of(2, 2, 3))]
        for name in dict.fromkeys((shared, source)):
            if self.chance(0.4):
                self.run(f"del {name}")
        if self.chance(0.6):
            self.run(f"evaluate({', '.join(self.random.sample(siblings, self.one_of(1, 2)))})")

    @step
    def keep_view(self):
        name = self.anything()
        self.define(self.element(name) if self.chance(0.1) else self.view(name), name[0])

    @step
    def copy(self):
        name = self.anything()
        source = self.sometimes_viewed(name)
        if self.chance(0.7):
            self.define(self.one_of("{}.copy()", "xp.array({})").format(source), name[0])
        else:
            dtypes = ("float32", "float64") if self.kind(name) == "f" else DTYPES
            self.define(f"{source}.astype({self.random.choice(dtypes)!r})")

    @step
    def roll_or_join(self):
        name = self.anything()
        shape, kind = self.shape(name), self.kind(name)
        axis = self.random.randrange(len(shape))
        if self.chance(0.5):
            rolled = f"xp.roll({name}, {self.one_of(1, -1, 2, 7)}, {self.one_of(axis, axis, None)})"
            combined = f"{name} {self.random.choice(OPERATORS[kind])} {rolled}"
            self.keep_or_store(name, self.one_of(rolled, combined))
            return
        first = self.part(name) if 2 * self.model[name].size > self.max_size else name
        shape = self.shape(first)
        other = self.pick("xmi", lambda x: kind_of(x) == kind)
        second = self.fitted(other, shape, broadcast=False) or first
        second = self.formula(second) if self.chance(0.5) else second
        join = self.one_of("stack", "concatenate")
        self.define(f"xp.{join}([{first}, {second}], {axis % len(shape)})")

    def keep_or_store(self, name, text):
        """Do something with an expression that has the shape and kind of a variable."""
        if self.chance(0.5):
            self.define(text)
        elif self.chance(0.5):
            self.rebind(name, text)
        else:
            self.run(f"{name}[...] = {text}")

    @step
    def reduce(self):
        name = self.anything()
        text = self.formula(name) if self.chance(0.4) else self.sometimes_viewed(name)
        values = self.peek(text)
        methods = ["max", "min", "argmax", "argmin", "any", "all"]
        method = self.random.choice(methods + ["sum"] * 5 * is_summable(values))
        axis = self.one_of(None, *range(values.ndim))
        dtype = signed_total(values) if method == "sum" else ""
        self.define(f"{text}.{method}(axis={axis}, keepdims={self.chance(0.3)}{dtype})")

    @step
    def scan(self):
        name = self.anything()
        text = self.formula(name) if self.chance(0.4) else name
        values = self.peek(text)
        axis = self.random.randrange(values.ndim)
        if not is_summable(values):
            self.define(f"xp.maximum.accumulate({text}, {axis})")
        elif name[0] == "x" and values.dtype == self.model[name].dtype and self.chance(0.4):
            self.run(f"{text}.cumsum({axis}, {values.dtype.name!r}, out={name})")
        else:
            self.define(f"{text}.cumsum({self.one_of(axis, axis, None)}{signed_total(values)})")

    # Writes. Each way to write must also suit masks and indices, of which facts may be remembered.

    def update(self, name, target):
        """Apply an in-place operator to `target`, which is a variable or a subscript of it."""
        if name[0] == "i":
            limit = self.numbers.randint(1, self.reach(name))
            self.run(f"{target} {self.one_of('//= 2', f'%= {limit}', f'&= {limit - 1}', '^= -1')}")
            return
        kind, dtype = self.kind(name), self.model[name].dtype
        value = self.value(name, self.shape(target))
        if VARIABLE.search(value) and not np.can_cast(self.peek(value).dtype, dtype, "same_kind"):
            value = f"{value}.astype({dtype.name!r})"
        self.run(f"{target} {self.random.choice(OPERATORS[kind])}= {value}")

    def store(self, name, target):
        if self.chance(0.5):
            self.update(name, target)
        else:
            self.run(f"{target} = {self.value(name, self.shape(target))}")

    def write_whole(self, name):
        if self.chance(0.7):
            self.update(name, name)
        else:
            self.store(name, f"{name}[...]")

    def write_part(self, name):
        target = self.one_of(self.part(name), self.part(name), f"{self.view(name)}[...]")
        self.store(name, self.element(name) if self.chance(0.15) else target)

    def write_out(self, name):
        target = self.sometimes_viewed(name)
        shape, kind = self.shape(target), self.kind(name)
        source = self.fitted(name, shape) if self.chance(0.6) else self.value(name, shape)
        function = "minimum" if name[0] == "i" else FUNCTIONS[self.random.choice(OPERATORS[kind])]
        where = f", where={self.operand(shape, 'b')}" if self.chance(0.2) else ""
        self.run(f"xp.{function}({source}, {self.value(name, shape)}, out={target}{where})")

    def write_overlapping(self, name):
        target = self.one_of(name + "[...]", self.part(name), self.part(name))
        kind, other = self.kind(name), self.alias(name)
        source = self.fitted(name if other[0] == "e" else other, self.shape(target))
        if name[0] != "i" and self.chance(0.4):
            source = self.formula(source, 1)
        operator = "" if name[0] == "i" else self.one_of("", self.random.choice(OPERATORS[kind]))
        self.run(f"{target} {operator}= {source}")

    def write_from_host(self, name):
        target = self.sometimes_viewed(name)
        limits = (0, self.reach(name)) if name[0] == "i" else (0, 2) if name[0] == "m" else ()
        host = self.host_data(self.shape(target), self.model[name].dtype, *limits)
        self.run(f"upload({target}, {host})" if self.chance(0.7) else f"{target}[...] = {host}")

    def write_by_method(self, name):
        method = self.one_of("fill(0)", "fill(1)", "sort()", "sort(0)")
        self.run(f"{self.sometimes_viewed(name)}.{method}")

    def write_compacted(self, name):
        line = name + "[0]" * (self.model[name].ndim - 1)
        source = self.one_of(name, f"{name}[::-1]", self.part(name))
        self.run(f"compact({source}, {self.condition(source)}, {line})")

    def write_where(self, name):
        """Write under a new mask, which is likely to be a pending reader of the target itself."""
        source = self.fitted(name, self.shape(name), broadcast=False) or name
        mask = self.condition(source)
        mask = self.define(mask) if self.chance(0.6) else mask
        if self.chance(0.6):
            self.run(f"{name}[{mask}] = {self.one_of(0, 1)}")
        else:
            self.store(name, f"{name}[{mask}]")

    def write_selected(self, name):
        shape = self.shape(name)
        selector = self.mask_for(shape) if self.chance(0.4) else self.indices_for(shape[0])
        target = f"{name}[{selector}]"
        if self.would_outgrow(name, selector):
            return
        if self.chance(0.4):
            self.run(f"{target} = {self.fitted(name, self.shape(target))}")
        else:
            self.store(name, target)

    def write_somehow(self, name):
        """Change a variable's memory, perhaps through another variable."""
        name = self.alias(name) if self.chance(0.5) else name
        if name[0] == "e":
            self.run(f"poke({name}, {self.one_of(0, 1)})")
            return
        ways = [self.write_whole, self.write_part, self.write_out, self.write_overlapping]
        ways += [self.write_from_host, self.write_by_method, self.write_compacted]
        self.one_of(*ways, self.write_where, self.write_selected)(name)

    @step
    def write(self):
        self.write_somehow(self.anything())

    @step
    def write_under_readers(self):
        name = self.anything()
        for _ in range(self.one_of(1, 2, 4)):
            if self.chance(0.6):
                self.run(f"evaluate({name})")
            self.define(self.formula(self.sometimes_viewed(name), 1))
            self.write_somehow(name)

    @step
    def write_over_itself(self):
        name = self.anything()
        if self.chance(0.5):
            self.write_overlapping(name)
            return
        # These go wrong in any order of positions, or in the commonest.
        target, source = self.one_of(("...", "::-1"), ("::-1", "..."), ("1:", ":-1"))
        operator = "" if name[0] == "i" else self.one_of("", "", "^" if name[0] == "m" else "-")
        self.run(f"{name}[{target}] {operator}= {name}[{source}]")

    @step
    def update_in_a_run(self):
        """As an optimiser does: a few arrays in turn, with readers and views taken in between."""
        names = [self.number() for _ in range(self.one_of(1, 2, 3))]
        for _ in range(self.one_of(2, 3, 5, 9)):
            name = self.random.choice(names)
            self.one_of(*[self.write_whole] * 5, self.write_out, self.write_part)(name)
            if self.chance(0.25):
                self.define(self.one_of(self.formula(name), self.view(name), f"{name}.copy()"))

    # Masks and indices.

    def mask_for(self, shape):
        """Return a mask of that shape, or of its rows. Mostly it is a variable."""
        shape = shape[:1] if self.chance(0.4) else shape
        if self.chance(0.85) and (name := self.pick("m", lambda m: m.shape == shape)):
            return name
        source = self.fitted(self.anything(), shape, broadcast=False)
        text = self.condition(source or f"xp.asarray({self.host_data(shape, 'int32')})")
        return text if self.chance(0.15) else self.define(text)

    def indices_for(self, length):
        """Return a variable with one axis of indices, among which some are likely to be equal."""

        def fits(indices):
            return indices.ndim == 1 and -length <= indices.min() and indices.max() < length

        if self.chance(0.85) and (name := self.pick("i", fits)):
            return name
        count = self.one_of(length, length, length // 2 + 1, 3)
        source = self.pick("xi", lambda x: x.dtype.kind == "i")
        if source and self.chance(0.5) and (text := self.fitted(source, (count,), broadcast=False)):
            return self.define(f"{text} % {length}", "i")
        if self.chance(0.3):
            return self.define(f"xp.arange({length}){self.one_of('', '[::-1]')}", "i")
        dtype, low = self.one_of("int64", "int32"), self.one_of(0, 0, -length)
        return self.define(f"xp.asarray({self.host_data((count,), dtype, low, length)})", "i")

    def would_outgrow(self, name, selector):
        """Many indices into few long rows could choose gigabytes."""
        chosen = self.peek(selector)
        row = self.model[name].size // self.shape(name)[0]
        return chosen.dtype != bool and chosen.size * row > self.max_size

    def use_selection(self, name, target):
        if self.peek(target).size > self.max_size:
            return
        choice = self.random.randrange(6)
        if choice < 2:
            self.define(self.formula(target) if self.chance(0.4) else target)
        elif choice == 2 and name[0] != "i":
            self.run(f"{target} = {self.formula(target)}")
        else:
            self.store(name, target)

    def reuse(self, selector, use):
        """Use a mask or indices several times, and sometimes change them in between."""
        for turn in range(self.one_of(1, 2, 3, 4)):
            if turn and selector in self.model and self.chance(0.5):
                self.write_somehow(selector)
            use()

    @step
    def use_mask(self):
        mask = self.mask_for(self.shape(self.number()))
        shape = self.shape(mask)

        def use():
            name = self.pick("xxxxmi", lambda x: x.shape[: len(shape)] == shape)
            rest = self.shape(name)[len(shape) :]
            if self.chance(0.15):
                counts = ["xp.flatnonzero({})", "{}.sum()", "{}.any()"]
                text = self.random.choice(counts).format(mask)
                self.define(text, "i" if "nonzero" in text else None)
            elif rest and self.chance(0.5):
                self.use_selection(name, f"{name}[{mask}, {self.numbers.randrange(rest[0])}]")
            else:
                self.use_selection(name, f"{name}[{self.one_of(mask, mask, mask, '~' + mask)}]")

        self.reuse(mask, use)

    @step
    def drop_rows(self):
        length = self.shape(self.number())[:1]
        mask = self.mask_for(length)
        mask = mask if mask in self.model else self.define(mask)
        names = [name for name in self.by_recency() if self.model[name].shape[:1] == length]
        for name in [name for name in names if name != mask and name[0] != "e"][:3]:
            self.rebind(name, f"{name}[{mask}]")

    @step
    def use_indices(self):
        indices = self.indices_for(self.random.choice(self.shape(self.number())))

        def use():
            reach = self.reach(indices)
            name = self.pick("xxxxmi", lambda x: max(x.shape) >= reach)
            if name is None:
                return
            shape = self.shape(name)
            axis = self.random.choice([k for k, length in enumerate(shape) if length >= reach])
            parts = [self.one_of(":", ":", str(self.numbers.randrange(n))) for n in shape]
            parts[axis] = indices
            if len(shape) == 2 and min(shape) >= reach and self.chance(0.3):
                parts[1 - axis] = f"{indices}[::-1]"
            if self.model[indices].size * self.model[name].size > self.max_size * shape[axis]:
                return
            if axis == 0 and self.kind(name) == "i" and name[0] == "x" and self.chance(0.15):
                self.run(f"xp.add.at({name}, {indices}, {self.constant('i')})")
            else:
                self.use_selection(name, f"{name}[{', '.join(parts)}]")

        self.reuse(indices, use)

    @step
    def count_indices(self):
        indices = self.indices_for(self.base_shape[0])

        def use():
            bins = indices if self.model[indices].min() >= 0 else f"abs({indices})"
            weights = self.fitted(self.number(), self.shape(indices), broadcast=False)
            if weights and self.chance(0.5) and is_summable(self.peek(weights).astype(float)):
                bins += f", {weights}.astype('float64')"
            self.define(f"xp.bincount({bins}, minlength={self.one_of(0, 0, self.base_shape[0])})")

        self.reuse(indices, use)

    @step
    def index_out_of_range(self):
        """Indices that were found good once must be checked again, after a write or elsewhere."""
        name = self.number()
        length = self.shape(name)[0]
        indices = self.indices_for(length)
        if self.would_outgrow(name, indices):
            return
        self.define(f"{name}[{indices}]")
        if self.chance(0.5):
            self.run(f"{self.element(indices)} = {self.one_of(length, -length - 1)}")
        elif length > 1:
            name = f"{name}[:{length // 2}]"
        self.run(f"see_index_error({name}, {indices}{self.one_of('', ', 1')})")

    @step
    def repeat(self):
        """Run earlier lines again, as a loop does, which meets whatever was remembered of them."""
        start = self.random.randrange(len(self.script))
        for line in self.script[start : start + self.one_of(1, 3, 6)]:
            if VARIABLE.search(line) and self.model.keys() >= set(VARIABLE.findall(line)):
                self.run(line)

    # Lifetimes, launches, streams and other libraries.

    @step
    def delete(self):
        if len(self.model) > 2:
            self.run(f"del {self.pick('xxmie', scalars=True) or self.create()}")

    @step
    def launch(self):
        names = ", ".join(self.anything() for _ in range(self.one_of(1, 1, 2, 3)))
        self.run("wait()" if self.chance(0.15) else f"evaluate({names})")

    @step
    def look(self):
        name = self.pick("xxmie", scalars=True) or self.create()
        is_plain = name[0] == "e" or not self.model[name].ndim or self.chance(0.6)
        self.run(f"see({name if is_plain else self.one_of(self.view, self.element)(name)})")

    def share(self, foreign):
        if foreign and self.chance(0.6):
            self.use_foreign(foreign)
            return
        name = self.anything()
        if self.chance(0.4):
            self.define(self.formula(name, 1))
        source = self.sometimes_viewed(name)
        can_be_lent = min(self.peek(source).strides) >= 0
        if self.chance(0.15):
            host = self.host_data(self.base_shape, self.random.choice(DTYPES))
            foreign = self.define(f"foreign({host})", "e")
            self.define(f"xp.asarray({foreign}, copy=False)")
        elif can_be_lent and self.chance(0.3):
            self.define(f"xp.from_dlpack({source})", name[0])
        else:
            way = "consume" if can_be_lent and self.chance(0.4) else "export"
            foreign = self.define(f"{way}({source})", "e")
            if self.chance(0.6):
                self.use_foreign(foreign)

    def use_foreign(self, foreign):
        if self.chance(0.25):
            self.define(f"xp.asarray({foreign}, copy=False)")
        elif self.chance(0.6):
            self.run(f"poke({foreign}, {self.one_of(0, 1)})")
        else:
            # The other library's read may still be queued when the next write comes.
            self.define(f"foreign_copy({foreign})", "e")
            self.write_somehow(foreign)
