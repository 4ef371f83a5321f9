"""A graph for each operator that ONNX's own tests leave out, or show only with sequences."""

TREES = """nodes_treeids=[0,0,0,1,1,1], nodes_nodeids=[0,1,2,0,1,2],
    nodes_featureids=[0,0,0,2,0,0], nodes_values=[0.1,0.0,0.0,-0.3,0.0,0.0],
    nodes_modes=["BRANCH_LEQ","LEAF","LEAF","BRANCH_GT","LEAF","LEAF"],
    nodes_truenodeids=[1,0,0,1,0,0], nodes_falsenodeids=[2,0,0,2,0,0]"""
VECTORS = """support_vectors=[1.0,0.0,-1.0,0.5,0.5,0.0], coefficients=[1.0,-0.8], rho=[0.1],
    kernel_type="RBF", kernel_params=[0.5,0.0,3.0]"""


def _of_rows(body, outputs="float[] y", item="float"):
    return f"({item}[N,3] x) => ({outputs}) {{ {body} }}"


def _ml(call, outputs="float[] y", item="float"):
    names = ", ".join(output.split()[-1] for output in outputs.split(","))
    return _of_rows(f"{names} = ai.onnx.ml.{call}", outputs, item)


def _of_sequence(body):
    start = "n = Neg(x)  s = SequenceConstruct(x, n)  i = Constant<value_int=-1>()"
    return _of_rows(f"{start} {body}  y = ConcatFromSequence<axis=1>(t)")


EXACT = {
    "CategoryMapper": _of_rows("""
        s = ai.onnx.ml.CategoryMapper<cats_int64s=[0,1], cats_strings=["a","b"]>(x)
        y = ai.onnx.ml.CategoryMapper<cats_int64s=[5], cats_strings=["b"]>(s)""",
        "int64[] y", "int64"),
    "FeatureVectorizer": _ml("FeatureVectorizer<inputdimensions=[3,3]>(x, x)"),
    "Imputer": _ml("Imputer<imputed_value_int64s=[7,8,9], replaced_value_int64=1>(x)",
                   "int64[] y", "int64"),
    "LabelEncoder": _ml("LabelEncoder<keys_int64s=[2,0], values_int64s=[5,6]>(x)",
                        "int64[] y", "int64"),
    "LinearClassifier": _ml("""LinearClassifier<coefficients=[1.0,2.0,3.0,-1.0,0.5,0.0],
        intercepts=[0.1,0.2], classlabels_ints=[4,9], post_transform="SOFTMAX">(x)""",
        "int64[] label, float[] y"),
    "LinearRegressor": _ml("LinearRegressor<coefficients=[1.0,2.0,3.0], intercepts=[0.5]>(x)"),
    "Normalizer": _ml('Normalizer<norm="L2">(x)'),
    "OneHotEncoder": _ml("OneHotEncoder<cats_int64s=[2,0]>(x)", item="int64"),
    "Scaler": _ml("Scaler<offset=[1.0,2.0,3.0], scale=[2.0,0.5,-1.0]>(x)"),
    "SVMClassifier": _ml(f"""SVMClassifier<{VECTORS}, vectors_per_class=[1,1],
        classlabels_ints=[4,9], prob_a=[-2.0], prob_b=[0.1]>(x)""", "int64[] label, float[] y"),
    "SVMRegressor": _ml(f"SVMRegressor<{VECTORS}, n_supports=2>(x)"),
    "TreeEnsembleClassifier": _ml(f"""TreeEnsembleClassifier<{TREES}, classlabels_int64s=[3,5,7],
        class_treeids=[0,0,1,1], class_nodeids=[1,2,1,2], class_ids=[0,1,2,0],
        class_weights=[0.5,0.7,0.6,0.3]>(x)""", "int64[] label, float[] y"),
    "TreeEnsembleRegressor": _ml(f"""TreeEnsembleRegressor<{TREES}, n_targets=1, base_values=[1.0],
        target_treeids=[0,0,1,1], target_nodeids=[1,2,1,2], target_ids=[0,0,0,0],
        target_weights=[0.5,0.7,0.6,0.3], aggregate_function="AVERAGE">(x)"""),
    "MaxRoiPool": """(float[N,2,6,6] x) => (float[] y) {
        r = Constant<value=float[2,5] {0,0,0,5,5, 0,1,2,4,3}>()
        y = MaxRoiPool<pooled_shape=[2,2]>(x, r) }""",
    "Optional": _of_rows("o = Optional(x)  y = OptionalGetElement(o)"),
    "ConcatFromSequence": _of_rows(
        "s = SequenceConstruct(x, x)  y = ConcatFromSequence<axis=-1, new_axis=1>(s)"),
    "SequenceConstruct": _of_sequence("t = Identity(s)"),
    "SequenceAt": _of_sequence("a = SequenceAt(s, i)  t = SequenceConstruct(a)"),
    "SequenceEmpty": _of_sequence("e = SequenceEmpty()  t = SequenceInsert(e, n)"),
    "SequenceErase": _of_sequence("t = SequenceErase(s, i)"),
    "SequenceInsert": _of_sequence("e = Exp(x)  t = SequenceInsert(s, e, i)"),
    "SequenceLength": _of_rows("""s = SequenceConstruct(x, x)  n = SequenceLength(s)
        f = CastLike(n, x)  y = Mul(x, f)"""),
    "SequenceMap": _of_sequence(
        "t = SequenceMap<body = f (float[N,3] a) => (float[N,3] b) { b = Relu(a) }>(s)"),
    "SplitToSequence": _of_sequence("t = SplitToSequence<axis=1>(n)"),
}  # fmt: skip

RANDOM = {
    "Bernoulli": _of_rows("p = Sigmoid(x)  y = Bernoulli(p)"),
    "Multinomial": _of_rows("y = Multinomial<sample_size=3>(x)", "int32[] y"),
    "RandomNormal": _of_rows("r = RandomNormal<shape=[3]>()  y = Add(x, r)"),
    "RandomNormalLike": _of_rows("y = RandomNormalLike(x)"),
    "RandomUniform": _of_rows("r = RandomUniform<shape=[3]>()  y = Add(x, r)"),
    "RandomUniformLike": _of_rows("y = RandomUniformLike(x)"),
}
