"""The back end for strict consumers of the Khronos standard, such as vendors' compilers.

Standard NNEF has fixed shapes, no loops and no errors. It has three dtypes (f32, integer and bool),
and does arithmetic only in f32. So each value has two dtypes here: the model's own, and the
*physical* one in which the file holds it. A rule computes on physical values, and wraps its result
in a `Typed` node, which restores the model's dtype and records the range of its integers. The next
rule looks through that node, so it is never printed.

What can be proved exact in f32 is written as it is. Anything else gets a *guard*, a condition that
turns the outputs into NaN when it fails, or is refused. *Narrowing* means computing in f32 with
neither proof nor guard, which the user must allow.

`stages` lists the order of the work, and is the place to start. The other files are:

- `operations`: this back end's own operations, and the conversions between the two dtypes.
- `dtypes`: moves each node to physical dtypes, with `integers`, `ranges` and `doubles`.
- `guards` and `outputs`: the run-time checks, and the dtypes of the graph's outputs.
- `fragments`, `constants`, `elementwise`, `formulas`, `layout`, `indexing`, `reductions`,
  `linear_algebra` and `upsampling`: build what the standard lacks from what it has.
- `quantization` and `annotation`: the entries of graph.quant, as hints or in place of arithmetic.
- `limits` and `growth`: refuse what cannot be written, or would make the file too large.
- `target` and `printer`: the options, and the text of each legal operation.
"""
