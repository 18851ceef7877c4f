"""The elementwise functions, by the names that torch and csrc/common/functions.h know them by."""

UNARY = (
    *("neg", "abs", "sign", "floor", "relu", "sqrt", "rsqrt"),
    *("exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos"),
)
BINARY = ("add", "sub", "mul", "div", "pow", "maximum", "minimum", "floor_divide", "remainder")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
LOGIC = {"logical_and": 2, "logical_or": 2, "logical_not": 1}

ARITY = dict.fromkeys(UNARY, 1) | dict.fromkeys(BINARY + COMPARISONS, 2) | LOGIC

# Those that also take int64, as csrc/common/integers.h does.
ON_INTEGERS = frozenset([*BINARY, *COMPARISONS, "neg", "abs", "sign", "floor", "relu"]) - {"div", "pow"}

# Every op whose result at a position depends only on its arguments at that position.
ELEMENTWISE = frozenset([*ARITY, "where", "cast", "softmax_weight"])

# The steps in which each row of the result comes from the same row of the operands.
WITHIN_ROWS = ELEMENTWISE | {
    "detach",
    "promote",
    "require",
    "sum",
    "extreme",
    "reshape",
    "permute",
    "slice",
    "cat",
    "matmul",
}
