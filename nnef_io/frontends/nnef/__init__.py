"""Turns the files of an NNEF model into a graph, as tract or as Khronos would read them.

The same text can mean different things to these two consumers, so each is a *dialect*. An
expression evaluates to a *term*: a literal, a size (an integer or a symbolic dimension), a tensor,
or an array or tuple of terms. A term is *opaque* if it comes from an operation that cannot be run
and has no known shape. An *entry* is a line of graph.quant, which says how one tensor is quantized.

`reading.read` is the way in. It takes the parsed files from `source`, and has `expansion` evaluate
each statement within the `limits`, inlining every fragment except the `composites`. Each call of an
operation goes through `invocation` to a function in `operations/`, whose arguments `signatures` and
`attributes` bind and convert. These functions share a `Context`, which is always named `r`.

`entries` applies graph.quant for Khronos, and `quantization` and `quantized_calls` do so for tract.
`restoring` reads a file a second time, to recover the model's own operations from the *records*
that our back ends leave in comments.
"""
