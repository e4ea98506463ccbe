"""Random valid CUDA and OpenCL sources, whose signatures are known.

Names come from a small stock, so that they often hide one another. The text asserts each layout
that its author believes, so a compiler that accepts it has checked the author.
"""

import itertools
import random
from dataclasses import dataclass, field, replace

import numpy as np

from xarrgpu._modules.signature import Kind

NUMBERS = {
    "i1": ["char", "signed char"],
    "u1": ["unsigned char"],
    "i2": ["short", "short int", "signed short"],
    "u2": ["unsigned short", "unsigned short int"],
    "i4": ["int", "signed", "signed int"],
    "u4": ["unsigned", "unsigned int"],
    "i8": ["long", "long int", "signed long"],
    "u8": ["unsigned long", "unsigned long int"],
    "f4": ["float"],
    "f8": ["double"],
}
OWN_NUMBERS = {
    "cuda": {"i8": ["long long", "long long int"], "u8": ["unsigned long long", "size_t"]},
    "opencl": {"u1": ["uchar"], "u2": ["ushort"], "u4": ["uint"], "u8": ["ulong"]},
}
LANES = {"char": "i1", "ushort": "u2", "int": "i4", "ulong": "u8", "float": "f4"}
TRUTHS = [
    *["1", "ON", "defined ON", "defined(ON) && !defined OFF", "!OFF", "TWICE(ON) == 2", "'a' > 9"],
    *["-1 > 0u", "~0u > 0xffffffff", "-1 / 2u", "-7 / 2 == -3", "1 || 1 / 0"],
]
PRELUDE = """
#define ON 1
#define TWICE(x) ((x) * 2)
#define SAME(...) __VA_ARGS__
#define JOIN(a, b) a ## b
#define CALL(f, ...) f(__VA_ARGS__)
#define FIRST(a, ...) a
#define NOTHING()
"""
ALIGNED = "__attribute__((aligned(256)))"
DECOYS = [
    "/* {0} void decoy(int x) {{}} */",
    "// {0} void decoy(int x) {{}} \\\n {0} void decoy(int x) {{",
    "/* don't\n#define int float\n*/",
    "#pragma unknown_to_all",
    "#",
]


@dataclass(frozen=True)
class Type:
    # What `layout_of` gives for its element, or None if the reader need not know that.
    layout: object
    size: int
    alignment: int
    extents: tuple = ()
    is_const: bool = False
    # Of a pointer, the address space, which in CUDA is always "global".
    space: str = ""


@dataclass(eq=False)
class Namespace:
    path: tuple = ()
    outer: "Namespace | None" = None
    types: dict = field(default_factory=dict)
    inner: dict = field(default_factory=dict)
    used: list = field(default_factory=list)

    def enclosing(self):
        return [self, *(self.outer.enclosing() if self.outer else [])]

    def nominated(self):
        found = list(self.used)
        for each in found:
            found += [other for other in each.used if other not in found]
        return found

    def visible(self, name):
        """Return the type that a plain name means here, unless there is none or several."""
        levels = self.enclosing()
        places = {level: [level] for level in levels}
        for level in levels:
            for used in level.nominated():
                places[next(n for n in level.enclosing() if n in used.enclosing())].append(used)
        for level in levels:
            if found := {place for place in places[level] if name in place.types}:
                return found.pop().types[name] if len(found) == 1 else None
        return None


def layout_of(dtype):
    """Describe a dtype in plain tuples. A vector's lanes, with their padding, are its last axis."""
    if dtype.subdtype:
        base, shape = dtype.subdtype
        return (layout_of(base), int(np.prod(shape))) if not base.subdtype else flattened(dtype)
    if dtype.names:
        return tuple((n, dtype.fields[n][1], layout_of(dtype.fields[n][0])) for n in dtype.names)
    return dtype.str[1:]


def flattened(dtype):
    count = 1
    while dtype.subdtype:
        dtype, count = dtype.subdtype[0], count * int(np.prod(dtype.subdtype[1]))
    return layout_of(dtype), count


def differences(signature, expected):
    """Yield how a signature differs from its parameters' names and types."""
    if signature.problem is not None:
        yield signature.problem
        return
    for parameter, (name, meant) in zip(signature.parameters, expected, strict=True):
        element = parameter.element
        kind = {"": Kind.VALUE, "global": Kind.POINTER}.get(meant.space)
        ours = [parameter.name, parameter.kind, parameter.is_written]
        right = [
            name,
            kind or Kind[meant.space.upper()],
            kind is Kind.POINTER and not meant.is_const,
        ]
        if element.dtype is not None or meant.layout is not None:
            layout = element.dtype is not None and layout_of(element.storage)
            ours += [layout, element.size, element.alignment]
            right += [meant.layout, meant.size, meant.alignment]
        if ours != right:
            yield f"{ours} should be {right}"


class Author:
    """After `source()`, `kernels` has each kernel's parameters, and `headers` its files."""

    def __init__(self, seed, dialect):
        self.random, self.dialect = random.Random(seed), dialect
        self.pick, self.is_cuda = self.random.choice, dialect == "cuda"
        self.marker = "__global__" if self.is_cuda else "__kernel"
        self.numbers = itertools.count()
        self.here = self.top = Namespace()
        self.namespaces, self.kernels, self.headers = [], {}, {}
        # The lines that must come before the declaration that is being written.
        self.ahead = []
        self.packs = self.chance(0.05)

    def chance(self, probability):
        return self.random.random() < probability

    def fresh(self, stem):
        return f"{stem}{next(self.numbers)}"

    def source(self):
        text = PRELUDE + self.declarations(12, depth=2) + self.dressed(self.kernel)
        return text.replace("\n", "\r\n") if self.chance(0.1) else text

    def declarations(self, count, depth):
        forms = [self.typedef] * 3 + [self.struct] * 2 + [self.kernel] * 3 + [self.enum, self.other]
        parts = []
        for _ in range(count):
            if self.is_cuda and depth and self.chance(0.25):
                parts.append(self.namespace(depth - 1))
            else:
                parts.append(self.dressed(self.pick(forms + [self.using] * 2 * self.is_cuda)))
        return "".join(parts)

    # The preprocessor's part.

    def dressed(self, write):
        """Return a declaration, hidden among comments, conditions, macros and includes."""
        words = write().split()
        text = "".join(self.disguised(word) + self.gap() for word in words)
        text, self.ahead = "\n".join([*self.ahead, text, ""]), []
        decoy = f"{self.marker} void decoy(int x) {{ it's not C\n#define float int\n"
        truth = self.pick(TRUTHS)
        form = self.pick(["{text}"] * 8 + ["include", "{aside}\n{text}", "{aside}\n{text}"])
        if self.chance(0.3):
            form = self.pick(
                [
                    "#if {truth}\n{text}#else\n{decoy}#endif\n",
                    "# if !({truth})\n{decoy}#elif {truth} // Why.\n{text}#elif 1\n{decoy}#endif\n",
                    "#ifdef OFF\n#if 1\n{decoy}#else\n#error no\n#endif\n#else\n{text}#endif\n",
                    "#define OFF\n#undef OFF\n#ifndef OFF\n{text}#endif\n",
                    # NVRTC ignores these pragmas.
                    '#define GONE\n#pragma push_macro("GONE")\n#undef GONE\n'
                    '#pragma pop_macro("GONE")\n'
                    "#if defined GONE != defined __CUDACC__\n{text}#endif\n",
                ]
            )
        if form == "include":
            name = self.fresh("header")
            guard = self.pick(["#pragma once\n{1}", "#ifndef {0}_H\n#define {0}_H\n{1}#endif\n"])
            self.headers[f"{name}.h"] = f"// {name}\n" + guard.format(name, text)
            return f'#include "{name}.h"\n#define {name}_FILE <{name}.h>\n#include {name}_FILE\n'
        aside = self.pick(DECOYS).format(self.marker)
        return form.format(text=text, truth=truth, decoy=decoy, aside=aside)

    def gap(self):
        return self.pick([" "] * 30 + ["\n", "\t", " /* , int y) */ ", " // ;\n", " NOTHING() "])

    def disguised(self, word):
        if not (word.isidentifier() and self.chance(0.12)):
            return word
        cut, macro = self.random.randrange(len(word) + 1), self.fresh("MACRO")
        form = self.pick(
            [
                *[f"SAME({word})", f"JOIN({word[:cut]}, {word[cut:]})", macro],
                *[f"CALL(FIRST, {word}, (int, x), y)", f"{word[:cut]}\\\n{word[cut:]}"],
            ]
        )
        if form == macro:
            self.ahead.append(f"#define {macro} \\\n /* a\n b */ {word}")
        return form

    def extent(self):
        n = self.pick([1, 2, 3, 5])
        forms = [
            f"{n}",
            f"{n}u",
            f"0x{n}",
            f"TWICE({n}) / 2",
            f"ON ? {n} : 9",
            f"(~0u >> 31) * {n}",
        ]
        return self.pick(forms), n

    # Types.

    def number(self):
        code = self.pick(list(NUMBERS))
        words = self.pick(NUMBERS[code] + OWN_NUMBERS[self.dialect].get(code, [])).split()
        self.random.shuffle(words)
        return " ".join(words), Type(code, int(code[1]), int(code[1]))

    def vector(self):
        name, lanes = self.pick(list(LANES)), self.pick([2, 3, 4] + [8, 16] * (not self.is_cuda))
        width, lane = 4 if lanes == 3 and not self.is_cuda else lanes, int(LANES[name][1])
        alignment = (
            (lane if lanes == 3 else min(lane * lanes, 16)) if self.is_cuda else lane * width
        )
        return f"{name}{lanes}", Type((LANES[name], width), lane * width, alignment)

    def named(self):
        """Yield each way to name a type that has been declared."""
        everywhere = [self.top, *self.namespaces]
        for name in sorted({name for each in everywhere for name in each.types}):
            if found := self.here.visible(name):
                yield from [(name, found)] * 3
        for each in everywhere if self.is_cuda else []:
            if "" not in each.path:
                for name, found in each.types.items():
                    yield (
                        self.pick(["::", "::" * (not each.path)]) + "::".join((*each.path, name)),
                        found,
                    )

    def type(self, suits=lambda found: True):
        known = [pair for pair in self.named() if suits(pair[1])]
        if known and self.chance(0.65):
            return self.pick(known)
        return self.vector() if self.chance(0.25) else self.number()

    def qualified(self, text, *words):
        parts = [text, *filter(None, words)]
        self.random.shuffle(parts)
        return " ".join(parts)

    def pointer(self, text, found, name, may_be_array):
        space = "global" if self.is_cuda else self.pick(["global"] * 3 + ["local", "constant"])
        const = "const" * self.chance(0.4)
        spelt = "" if self.is_cuda else self.pick(["", "__"]) + space
        restrict = "__restrict__" if self.is_cuda else "restrict"
        forms = [f"* {name}"] * 3 + [f"* const {name}", f"* {restrict} {name}"]
        forms += [f"( * {name} ) [ {self.extent()[0]} ]"]
        forms += [f"{name} [ ]", f"{name} [ 4 ] [ {self.extent()[0]} ]"] * may_be_array
        base = self.qualified(text, spelt, const, "volatile" * self.chance(0.1))
        is_const = found.is_const or bool(const)
        return f"{base} {self.pick(forms)}", replace(
            found, is_const=is_const, space=space, extents=()
        )

    def new_name(self):
        free = [name for name in "ABCDE" if name not in self.here.types]
        return self.pick(free) if free else self.fresh("T")

    # Declarations.

    def typedef(self):
        (text, found), name = self.type(), self.new_name()
        is_alias = self.is_cuda and self.chance(0.4)
        declarator, form = (
            "" if is_alias else name,
            self.pick(["plain", "pointer", "const", "array"]),
        )
        if found.space or form == "plain":
            text = f"{text} {declarator}"
        elif form == "pointer":
            text, found = self.pointer(text, found, declarator, may_be_array=False)
        elif form == "const":
            text, found = (
                f"{self.qualified(text, 'const')} {declarator}",
                replace(found, is_const=True),
            )
        else:
            spelt, n = self.extent()
            text = f"{text} {declarator} [ {spelt} ]"
            found = replace(found, extents=(n, *found.extents))
        self.here.types[name] = found
        return f"using {name} = {text} ;" if is_alias else f"typedef {text} ;"

    def fields(self, *own_names):
        """Return a struct's body and its type."""
        text, layout, end, alignment = "", [], 0, 1
        for _ in range(self.pick([1, 2, 3])):
            spelt, found = self.type(lambda each: not (each.space or each.is_const))
            if spelt.split()[-1] in own_names:
                spelt, found = self.number()
            if len(own_names) == 1 and self.chance(0.1):
                # In C++ its name stays inside, where it is the last thing that is declared.
                tag = (
                    self.pick(sorted({*"ABCDE"} - {*own_names}))
                    if self.is_cuda
                    else self.fresh("S")
                )
                body, inner = self.fields(tag, *own_names)
                if tag not in text.split():
                    spelt, found = f"struct {tag} {body}", inner
            declarators = []
            for _ in range(self.pick([1, 1, 2])):
                name, extents = self.fresh("field"), [self.extent()] * self.pick([0, 0, 0, 1, 2])
                declarators.append(name + "".join(f" [ {each} ]" for each, _ in extents))
                shape = [*found.extents, *(n for _, n in extents)]
                count, offset = int(np.prod(shape)), end + -end % found.alignment
                is_vector = isinstance(found.layout, tuple) and isinstance(found.layout[0], str)
                lane, width = found.layout if is_vector else (found.layout, 1)
                own = (lane, width * count) if shape or is_vector else lane
                layout.append((name, offset, own) if found.layout else None)
                end, alignment = offset + count * found.size, max(alignment, found.alignment)
            text += f"{spelt} {' , '.join(declarators)} ; "
            if "{" in spelt:
                break
        is_known = all(layout) and not self.packs
        return f"{{ {text} }}", Type(
            tuple(layout) if is_known else None, end + -end % alignment, alignment
        )

    def struct(self):
        name = self.new_name()
        body, found = self.fields(name)
        forms = ["typedef struct {body} {name} ;", "typedef struct {tag} {body} {name} ;"]
        forms += ["typedef struct {tag} {name} ; struct {tag} {body} ;"]
        forms += ["struct {name} {body} ;", "struct {name} ; struct {name} {body} ;"] * self.is_cuda
        form = self.pick(forms)
        if self.packs:
            form = '_Pragma("pack(push,1)") ' + form + ' _Pragma("pack(pop)")'
        elif self.chance(0.15):
            found = replace(found, layout=None)
            form = self.pick(
                [
                    "typedef union {body} {name} ;",
                    "typedef struct __attribute__((packed)) {body} {name} ;",
                    "typedef struct {body} " + ALIGNED + " {tag}_t ;",
                    "struct {tag} {body} ; typedef struct {tag} {tag}_t " + ALIGNED + " ;",
                ]
            )
        text = form.format(body=body, name=name, tag=(tag := self.fresh("Tag")))
        if "aligned" in form:
            # An array of these is not valid, so only a pointer is ever named.
            space = "" if self.is_cuda else "global"
            text, found = (
                f"{text} typedef {space} {tag}_t * {name} ;",
                replace(found, space="global"),
            )
        elif "{tag}" in form and self.chance(0.3):
            space = "__device__" if self.is_cuda else "constant"
            text += f" {space} struct {tag} {self.fresh('variable')} = {{ }} ;"
        self.here.types[name] = found
        return text + self.assertion(name, found)

    def assertion(self, name, found):
        if found.layout is None or self.here.visible(name) is None:
            return ""
        facts = [f"sizeof({name}) == {found.size}", f"__alignof__({name}) == {found.alignment}"]
        if isinstance(found.layout, tuple) and not self.is_cuda:
            facts += [f"__builtin_offsetof({name}, {n}) == {at}" for n, at, _ in found.layout]
        return f" typedef char {self.fresh('holds')} [ {' && '.join(facts)} ? 1 : -1 ] ;"

    def enum(self):
        name, (a, b) = self.new_name(), [self.fresh("CASE") for _ in range(2)]
        value, code = self.pick(
            [
                *[("", "i4"), ("= -1", "i4"), ("= 1 << 4", "i4"), ("= 0xfffffff0", "u4")],
                *[("= 1ul << 40", "i8"), ("= -2147483649", "i8")],
            ]
        )
        text = f"typedef enum {{ {a} {value} , {b} }} {name} ;"
        found = Type(code, int(code[1]), int(code[1]))
        if self.is_cuda and self.chance(0.5):
            base, found = self.type(lambda _: False)
            while not isinstance(found.layout, str) or found.layout[0] == "f":
                base, found = self.number()
            text = f"enum {self.pick(['', 'class'])} {name} : {base} {{ {a} , {b} }} ;"
        self.here.types[name] = found
        return text + self.assertion(name, found)

    def other(self):
        """Return a declaration that must change nothing."""
        name, prefix = self.fresh("other"), "__device__" if self.is_cuda else ""
        forms = [
            f"{prefix} int {name} ( int x ) {{ typedef char A ; return ( A ) x < '}}' ; }}",
            f'{prefix or "constant"} char {name} [ ] = "{self.marker}(void)decoy(){{\\"" ;',
            f"{prefix or 'constant'} int {name} [ 2 ] = {{ 1 , ( 2 ) }} ;",
            f"{prefix} float {name} ( float ) ;",
        ]
        if self.is_cuda:
            forms += [
                f"template < class A , int n = 2 > struct {name} {{ typedef A B ; A x [ n ] ; }} ;",
                f"struct {name} {{ struct A {{ char c ; }} a ; __device__ void f ( ) {{ }} }} ;",
                f'static_assert ( 1 < 2 , R"x()")x" ) ; constexpr int {name} {{ 1\'000 }} ;',
            ]
        return self.pick(forms)

    def using(self):
        if not self.namespaces:
            return self.typedef()
        other = self.pick(self.namespaces)
        if "" in other.path:
            return self.typedef()
        is_near = other.outer in self.here.enclosing() and self.chance(0.7)
        path = other.path[-1] if is_near else "::" + "::".join(other.path)
        free = [name for name in other.types if name not in self.here.types]
        if free and self.chance(0.3):
            name = self.pick(free)
            self.here.types[name] = other.types[name]
            return f"using {path}::{name} ;"
        self.here.used.append(other)
        if self.chance(0.2):
            alias = self.fresh("alias")
            return f"namespace {alias} = {path} ; using namespace {alias} ;"
        return f"using namespace {path} ;"

    def namespace(self, depth):
        outer = self.here
        if self.chance(0.15):
            return f'extern "C++" {{\n{self.declarations(2, depth)}}}\n'
        name = self.pick([*outer.inner, self.fresh("space"), self.fresh("space"), ""])
        if name not in outer.inner:
            outer.inner[name] = Namespace((*outer.path, name), outer)
            self.namespaces.append(outer.inner[name])
            outer.used += [outer.inner[name]] * (not name)
        self.here = outer.inner[name]
        body = self.declarations(self.pick([2, 4, 6]), depth)
        self.here = outer
        return f"namespace {name} {{\n{body}}}\n"

    def parameter(self, name):
        text, found = self.type()
        if found.space:
            return f"{self.qualified(text, 'const' * self.chance(0.3))} {name}", found
        if found.extents and self.is_cuda and self.chance(0.5):
            return f"{text} {name}", replace(found, space="global")
        if found.extents or found.layout is None or found.size > 256 or self.chance(0.5):
            return self.pointer(text, found, name, may_be_array=True)
        unused = self.pick(["", "", "", "__attribute__((unused))"])
        return f"{unused} {self.qualified(text, 'const' * self.chance(0.3))} {name}", found

    def kernel(self):
        name, outer = self.fresh("kernel"), self.here
        # One that is declared in a namespace may be defined outside it, and still sees its names.
        inner = [each for key, each in outer.inner.items() if key and not each.used]
        self.here = self.pick(inner) if inner and self.chance(0.2) else outer
        names = [
            "" if self.is_cuda and self.chance(0.1) else f"p{n}" for n in range(self.pick(range(6)))
        ]
        parameters = [self.parameter(each) for each in names]
        listed = " , ".join(text for text, _ in parameters) or self.pick(["void", ""])
        path = "::".join(filter(None, (*self.here.path, name)))
        self.kernels[path] = [
            (each, found) for each, (_, found) in zip(names, parameters, strict=True)
        ]
        if self.here is not outer:
            space, self.here = self.here.path[-1], outer
            declared = f"namespace {space} {{ __global__ void {name} ( {listed} ) ; }}"
            return f"{declared} __global__ void {space} :: {name} ( {listed} ) {{ }}"
        if self.is_cuda:
            heads = ["__global__ void", "void __global__", "__global__ void __launch_bounds__(64)"]
            heads += ['extern "C" __global__ void'] * ("" not in self.here.path)
        else:
            heads = ["kernel void", "__kernel void", "void kernel"]
            heads += ["kernel __attribute__((reqd_work_group_size(2,1,1))) void"]
        heading = f"{self.pick(heads)} {name} ( {listed} )"
        return f"{heading} ; " * self.chance(0.2) + f"{heading} {{ if ( 1 ) {{ }} }}"
