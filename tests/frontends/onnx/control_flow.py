"""Graphs with branches, loops and sequences. `N` and `T` take the sizes 0, 1 and more."""

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] first = {0},
    int64[1] second = {1}, int64[1] last = {-1}, int64[1] four = {4}, bool yes = {1},
    float nought = {0}, float half = {0.5}, float[1,1,3] taps = {1, 2, 3}>"""


def graph(inputs, outputs, nodes):
    """`n` and `t` are the sizes of `x`, which is the first input."""
    sizes = "shape = Shape(x)  n = Gather(shape, zero)  t = Gather(shape, one)"
    return f"(float[N,T] x{inputs}) => ({outputs}) {CONSTANTS} {{ {sizes}  {nodes} }}"


def choice(condition, then, otherwise, kind="float[]"):
    """The branches give `p` and `q`."""
    return f"""If<then_branch = a () => ({kind} p) {{ {then} }},
        else_branch = b () => ({kind} q) {{ {otherwise} }}>({condition})"""


def loop(operands, states, results, nodes, goes_on="on = Identity(go)"):
    ends = f"(int64 i, bool go{states and ', '}{states}) => (bool on, {results})"
    return f"Loop<body = step {ends} {{ {nodes}  {goes_on} }}>({operands})"


Y, Y_ALL = "float[] y", "float[] y, float[] all"
ROW, LIST = "row = Gather(x, i)", "seq(float[])"
PREFIX = "k = Add(i, one)  end = Unsqueeze(k, first)  rows = Slice(x, first, end)"
SMALL = "a = Abs(g)  top = ReduceSum<keepdims=0>(a)  on = Greater(top, half)"
BEGUN = "mean = ReduceSum<keepdims=0>(x, first)  begun = SequenceConstruct(mean)"

BRANCHES = {
    "a convolution of a long input": graph("", Y, "long = Greater(t, two)  y = " + choice(
        "long", "u = Unsqueeze(x, second)  p = Conv(u, taps)", "q = Unsqueeze(x, second)")),
    "zeros after a short input": graph("", Y, "flat = Reshape(x, last)  k = Shape(flat)"
        " short = Less(k, four)  y = " + choice(
        "short", "m = Sub(four, k)  z = ConstantOfShape(m)  p = Concat<axis=0>(flat, z)",
        "q = Neg(flat)")),
    "a sum of shapes that may not broadcast": graph("", Y, "square = Equal(n, t)  y = " + choice(
        "square", "u = Transpose(x)  p = Add(x, u)", "q = Neg(x)")),
    "a row that may not be there": graph("", Y, "many = Greater(n, two)  y = " + choice(
        "many", "p = Gather(x, two)", "q = ReduceSum<keepdims=0>(x, first)")),
    "constant indices that lie outside": graph("", Y, """s = ReduceSum<keepdims=0>(x)
        never = IsNaN(s)  y = """ + choice("never", """at = Constant<value=int64[1,1] {7}>()
        u = GatherND(x, at)  v = ReduceSum(u)  p = Gather(v, four)""", "q = Neg(x)")),
    "the best of what may be nothing": graph("", "int64[] y", """flat = Reshape(x, last)
        mask = Greater(flat, half)  ones = Cast<to=7>(mask)  k = ReduceSum<keepdims=0>(ones)
        any = Greater(k, zero)  y = """ + choice(
        "any", "kept = Compress(flat, mask)  p = ArgMin<keepdims=0>(kept)", "q = Neg(one)",
        "int64[]")),
    "a loop that reads rows that may not be there": graph("", Y, "many = Greater(n, one)  y = "
        + choice("many", "p = " + loop('two, ""', "", "float[] row", ROW), "q = Neg(x)")),
}  # fmt: skip

LOOPS = {
    "a constant piece and an integer state": graph("", "int64[] y, float[] all", "y, all = " + loop(
        'n, "", one', "int64 h", "int64 g, float o", "d = Mul(h, two)  g = Add(d, t)"
        " o = Identity(half)")),
    "a count that is an input, inside another": graph(", int64 k", Y, "y = " + loop(
        'n, "", x', "float[] h", "float[] g", """g = Loop<body = inner (int64 j, bool c, float[] u)
        => (bool c, float[] v) { v = Add(u, half) }>(k, "", h)""")),
    "a branch that depends on the step": graph("", Y, "h0 = ReduceSum<keepdims=0>(x, first) y = "
        + loop('t, "", h0', "float[] h", "float[] g", "inside = Less(i, n)  g = " + choice(
            "inside", f"{ROW}  p = Mul(h, row)", "q = Neg(h)"))),
    "means of more and more rows": graph("", Y, "z = " + loop(
        'n, ""', "", "float[] o", f"{PREFIX}  o = ReduceMean<keepdims=0>(rows)")
        + " y = Reshape(z, last)"),
    "windows of which the last is short": graph("", Y, "y = " + loop(
        'n, "", nought', "float h", "float g", """begin = Unsqueeze(i, first)
        end = Add(begin, four)  rows = Slice(x, begin, end)
        s = ReduceSum<keepdims=0>(rows)  g = Sub(s, h)""")),
    "a state that grows until it stops": graph("", Y, "y = " + loop(
        "t, yes, x", "float[] h", "float[] g", "s = ReduceSum(h, second)  g = Concat<axis=1>(h, s)",
        "top = ReduceSum<keepdims=0>(s)  on = Less(top, half)")),
    "a state that grows by more and more": graph("", Y, "y = " + loop(
        'n, "", x', "float[] h", "float[] g", f"{PREFIX}  g = Concat<axis=0>(h, rows)")),
    "a state that grows as its items say": graph("", Y, "flat = Reshape(x, last) y = " + loop(
        'n, "", flat', "float[] h", "float[] g", """s = ReduceSum(h)  low = Less(s, half)
        g = """ + choice("low", "e = Abs(s)  p = Concat<axis=0>(h, e)", "q = Neg(h)"))),
    "a state that loses items": graph("", Y, "flat = Reshape(x, last)  y = " + loop(
        'n, "", flat', "float[] h", "float[] g",
        "d = Sub(h, half)  e = Greater(h, nought)  g = Compress(d, e)")),
    "a state that is stretched": graph("", Y, "h0 = ReduceSum(x, first)  y = " + loop(
        't, "", h0', "float[] h", "float[] g", "g = Sub(x, h)")),
    "no bound": graph("", Y_ALL, "y, all = " + loop(
        '"", yes, x', "float[] h", "float[] g, float[] o", "g = Mul(h, half)  o = Neg(h)", SMALL)),
    "a state that grows without a bound": graph("", Y, "flat = Reshape(x, last)  y = " + loop(
        '"", yes, flat', "float[] h", "float[] g", """a = Abs(h)  s = ReduceSum(a)
        e = Add(s, half)  g = Concat<axis=0>(h, e)""",
        "far = Constant<value_float=900.0>()  top = Squeeze(e)  on = Less(top, far)")),
    "a bound that is far away": graph(", int64 k", Y, """far = Constant<value_int=4000000000>()
        most = Mul(k, far)  y = """ + loop(
        "most, yes, x", "float[] h", "float[] g", "g = Mul(h, half)", SMALL)),
    "one step whose piece has a size that is data": graph("", Y, """flat = Reshape(x, last)
        rows = Unsqueeze(flat, first)  y = Scan<num_scan_inputs=1, body = b (float[] row)
        => (float[] o) { mask = Greater(row, nought)  o = Compress(row, mask) }>(rows)"""),
    "a scan over sizes that are data": graph("", Y, """y = Scan<num_scan_inputs=1,
        body = b (float[] row) => (float[] o) { mask = Greater(row, nought)
        kept = Compress(row, mask)  o = ReduceSum<keepdims=0>(kept) }>(x)"""),
}  # fmt: skip

SEQUENCES = {
    "a list that is appended to": graph("", Y, f"{BEGUN}  list = " + loop(
        'n, "", begun', f"{LIST} h", f"{LIST} g", f"{ROW}  g = SequenceInsert(h, row)")
        + " y = ConcatFromSequence<axis=-1, new_axis=1>(list)"),
    "a list of ragged items": graph("", Y, "begun = SequenceConstruct(x)  list = " + loop(
        'n, "", begun', f"{LIST} h", f"{LIST} g", f"{PREFIX}  g = SequenceInsert(h, rows)")
        + " y = ConcatFromSequence<axis=-2>(list)"),
    "a list that some steps add to": graph("", "float[] y, int64[] k", f"{BEGUN}  list = " + loop(
        'n, "", begun', f"{LIST} h", f"{LIST} g", f"""{ROW}  s = ReduceSum<keepdims=0>(row)
        positive = Greater(s, nought)  g = """ + choice(
            "positive", "p = SequenceInsert(h, row)", "q = Identity(h)", LIST))
        + " y = ConcatFromSequence<axis=0>(list)  k = SequenceLength(list)"),
    "a list whose last item each step reads": graph("", Y, f"{BEGUN}  list = " + loop(
        'n, "", begun', f"{LIST} h", f"{LIST} g", f"""{ROW}  back = Neg(one)
        before = SequenceAt(h, back)  next = Sub(row, before)  g = SequenceInsert(h, next)""")
        + " y = ConcatFromSequence<axis=0, new_axis=1>(list)"),
    "uneven pieces that are mapped and erased": graph("", Y, """
        more = Concat<axis=1>(x, x, x)  ends = Constant<value_ints=[0, 3, 0, 0]>()
        padded = Pad(more, ends)  pieces = SplitToSequence<axis=1>(padded, two)
        mapped = SequenceMap<body = b (float[] u) => (float[] v) { v = Softmax(u) }>(pieces)
        rest = SequenceErase(mapped, zero)  y = ConcatFromSequence<axis=1>(rest)"""),
}  # fmt: skip
