"""Lines of a script that mixes arrays with pandas, and a way to run one on either library."""

import operator

import numpy as np
import pandas as pd

import xarrgpu as xg

LINES = """
s.iloc[mask]
s.loc[mask]
s[mask]
plain[mask]
plain.loc[mask]
by_flag[mask]
df[mask]
df.loc[mask, 'a']
df.iloc[mask, 0]
df.iloc[:, mask[1:]]
df.loc[:, mask[1:]]
df[masks]
s.take(mask)
s.take(places)
s.iloc[places]
plain[places]
plain.loc[places]
s.iloc[one]
plain[one]
plain.loc[one]
s.iloc[one:]
plain.loc[one:]
s.index[one]
plain.index[one]
df.iloc[one, 0]
s.iloc[[one, one]]
plain[[one, one]]
s.iloc[[mask[0], mask[1], mask[2]]]
plain[[mask[0], mask[1], mask[2]]]
s.iloc[list(mask)]
s.iloc[lambda _: mask]
s.iloc[xp.where(mask)]
s.index[mask]
plain.index[mask]
plain.index[places]
multi.index[mask]
multi.loc[mask]
multi.loc[mask, slice(None)]
multi.loc[slice(None), places]
dates.index[mask]
dates.array[mask]
nullable.array[mask]
words.array[mask]
words.astype('category').array[mask]
pd.arrays.SparseArray([1, 0, 2])[mask]
s.index.putmask(mask, 'z')
s.index.where(mask, 'z')
s.drop(s.index[mask])
plain.drop(places)
plain.reindex(places)
s.repeat(keys)
put(s, mask, 0.0)
put(plain, mask, 0.0)
put(plain, mask, x)
put(plain, places, x[:2])
put(plain, one, mean)
put(plain, 0, mean)
put(plain, 0, nan).isna()
put(plain, 7, mean)
put(s.iloc, mask, 0.0).obj
put(plain.loc, mask, 0.0).obj
put(df, mask, 0.0)
put(df, masks, 0.0)
put(df, 'c', x)
put(df, 'c', mean)
put(df, 'c', mask)
put(df, 'c', [mean, nan, mean])
put(df, ['c', 'd'], matrix)
put(df.loc, (mask, 'a'), mean).obj
put(df.loc, ('z', 'a'), mean).obj
put(df.loc, ('a', 'n'), mean).obj
put(df.loc, 'z', [mean, nan]).obj
put(df.loc, 'z', x[:2]).obj
put(df.at, ('a', 'a'), mean).obj
put(df.iloc, (mask, 0), x[1:]).obj
put(df.iloc, slice(None), matrix).obj
df.assign(c=mean, d=x)
s.where(mask)
s.mask(mask, x)
s.where(mask, mean)
df.where(masks, matrix)
s.groupby(mask).sum()
df.groupby(keys).sum()
df.groupby([keys, mask]).sum()
s * x
x * s
df * matrix
matrix * df
df - x[:2]
x[:2] - df
df * mean
s > x
df > mean
df == matrix
nullable + x
nullable > keys
x + nullable
(s > 5) & mask
mask & (s > 5)
plain.at[one]
s.iat[one]
pd.unique(keys)
pd.factorize(keys)[0]
df.set_index(x)
dates + pd.to_timedelta(keys, 'D')
x * pd.Timedelta('1h')
mean * pd.Timedelta('1h')
pd.Timedelta('1h') * x
x == pd.NA
words == x
s.index == x
plain.index * x
x < plain.index
s.add(x)
df.sub(x, axis=0)
df.mul(mean)
s.gt(mean)
operator.iadd(s, x)
operator.imul(df, matrix)
operator.iadd(x, s)
(operator.iadd(x, s), x)[1]
divmod(x, s)
x @ s
matrix.T @ s
x @ df
df @ matrix.T
s @ x
xp.maximum(x, s)
np.maximum(s, x)
xp.add(x, s, out=x)
xp.maximum.accumulate(s)
xp.add.reduce(df)
xp.clip(s, x, None)
xp.matmul(df, matrix.T)
xp.flip(s)
xp.clip(x, s, None)
xp.matmul(matrix.T, df)
xp.linalg.matmul(matrix.T, df)
xp.matmul(matrix.T, s)
xp.isposinf(df)
xp.permute_dims(df)
xp.trim_zeros(s - 5)
df.groupby([0, 0, 1]).agg(xp.std)
s.clip(mean, x * 3)
s.between(mean, mean * 3)
s.isin(x + 4)
plain.isin([one + 5])
gappy.fillna(mean)
df.where(masks).fillna({'a': mean})
s.replace(one + 5, mean)
s.quantile(x / 4)
s.quantile(mean / 4)
s.map(lambda v: xp.sqrt(v))
s.apply(lambda v: xp.exp(xp.asarray(v)))
df.apply(lambda col: xp.asarray(col).sum())
df.apply(lambda col: xp.asarray(col) * 2)
df.apply(lambda row: xp.dot(row, row), axis=1)
df.groupby([0, 0, 1]).agg(lambda g: xp.median(g))
s.groupby([0, 0, 1]).apply(lambda g: xp.median(g))
s.groupby([0, 0, 1]).transform(lambda g: xp.median(g))
s.agg(xp.median)
s.rolling(2).apply(lambda g: xp.median(g))
df.agg([xp.median, xp.mean])
s.apply(xp.sqrt)
pd.Series(x)
pd.Series(mean, index=[1, 2])
pd.Series([mean, nan])
pd.Series({'a': mean, 'b': nan})
pd.Series([mean, None, 1])
pd.Series([mean, 'a']).map(type)
pd.Series([mask[0], mask[1]])
pd.Series([x.astype('f')[0]])
pd.array([one, one])
pd.array(x)
pd.Index(x)
pd.Index([mean, nan])
pd.DataFrame(matrix)
pd.DataFrame(x)
pd.DataFrame(list(matrix))
pd.DataFrame([x, x])
pd.DataFrame({'a': x, 'b': mean})
pd.DataFrame({'a': list(x)})
pd.DataFrame({'a': [mean, nan]})
pd.DataFrame([{'a': mean, 'b': one}, {'a': nan, 'b': one}])
pd.DataFrame([(mean, one), (nan, one)])
pd.DataFrame(zip(x, keys))
pd.DataFrame(matrix, index=x, columns=places)
pd.Categorical(keys)
pd.MultiIndex.from_arrays([keys, x])
bool(pd.isna(nan))
pd.isna(x * nan)
bool(pd.notna(nan))
pd.cut(x, 2)
pd.cut(s, x * 3)
pd.qcut(x, 2)
pd.crosstab(keys, mask)
pd.get_dummies(keys)
pd.to_numeric(x)
s.sample(2, weights=x, random_state=0)
s.searchsorted(x * 3)
s.shift(one)
s.head(one)
s.round(one)
s.sort_values(key=lambda v: xp.asarray(-v))
df.query('a>@f', local_dict=dict(f=mean))
df.insert(0, 'z', mean) or df
""".strip().splitlines()

# pandas may refuse these, since it tests for NumPy's own classes.
REFUSABLE = """
s.index.delete(mask)
""".strip().splitlines()


def put(target, key, value):
    target[key] = value
    return target


def names(xp):
    s, x = pd.Series([5.0, 6, 7], list("abc")), xp.asarray([1.0, 2, 3])
    matrix, days = xp.arange(6.0).reshape(3, 2), pd.date_range("2020", periods=3)
    return {
        **{"xp": xp, "np": np, "pd": pd, "operator": operator, "put": put},
        "s": s,
        "df": pd.DataFrame({"a": s, "b": s * 2}),
        "plain": pd.Series([5.0, 6, 7]),
        "by_flag": pd.Series([5, 6, 7], [True, False, True]),
        "gappy": pd.Series([1, np.nan]),
        "multi": pd.Series([5, 6, 7], pd.MultiIndex.from_arrays([list("aab"), [0, 2, 0]])),
        "dates": pd.Series(days, days),
        "nullable": pd.Series([1, None, 3], dtype="Int64"),
        "words": pd.Series(list("xyz")),
        "x": x,
        "matrix": matrix,
        "mask": x > 1,
        "masks": matrix > 2,
        "places": xp.asarray([2, 0]),
        "keys": xp.asarray([1, 1, 0]),
        "one": xp.asarray([0, 1]).max(),
        "mean": x.mean(),
        "nan": (x * np.nan).sum(),
    }


def described(result):
    """Return the class, values, labels and types of a result, as text."""
    if isinstance(result, tuple):
        return str([described(each) for each in result])
    if isinstance(result, xg.ndarray):
        result = result.get()[()]
    types = [each.dtype for each in getattr(result, "axes", ())]
    return f"{type(result)} {result!r} {getattr(result, 'dtypes', None)} {types}"


def outcome(line, xp):
    return described(eval(line, names(xp)))


def wrong_lines(lines):
    """Return the lines that are neither right nor refused."""

    def is_wrong(line):
        expected = outcome(line, np)
        try:
            return outcome(line, xg) != expected
        except (TypeError, ValueError, KeyError, AttributeError):
            return False

    return list(filter(is_wrong, lines))
